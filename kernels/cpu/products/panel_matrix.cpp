#include "kernels/cpu/products/panel_matrix.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "kernels/copy.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "kernels/simd/simd.hpp"

namespace troupe::kernels::cpu {
namespace {

/// Multiply-adds. They take a few microseconds, which is what it costs to involve another core.
constexpr std::int64_t least_work_per_task = 128 << 10;
/// With fewer rows than this a task would wait for its weights, and with fewer columns it would
/// spend too long on preparing its rows.
constexpr std::int64_t least_task_rows = 60;
constexpr std::int64_t least_task_columns = 384;

/// `a @ panels` on the calling thread, for any number of rows. Each of those is contiguous.
void multiply_by_floats(const Matrix& a, std::int64_t rows, std::int64_t depth, const float* panels,
                        std::int64_t columns, const simd::Finish& finish, bool is_paired = false) {
  in_blocks_of_rows(a, rows, depth, finish, [&](simd::Rows block, const simd::Finish& part) {
    block.is_paired = is_paired;
    simd::multiply_panels(block, panels, columns, part);
  });
}

constexpr std::int64_t room_floats = (most_block_rows + 1) * simd::TriplePanels::row_room;

/// For a block of rows in the form that the weights meet. A thread keeps its own, so that it takes
/// no lock and finds the memory in its own cache.
float* own_room() {
  struct alignas(64) Room {
    std::array<float, room_floats> floats;
  };
  thread_local const std::unique_ptr<Room> room = std::make_unique_for_overwrite<Room>();
  return room->floats.data();
}

}  // namespace

std::int64_t panels_for(std::int64_t columns) {
  return (columns + simd::panel_width() - 1) / simd::panel_width();
}

std::int64_t packed_size(std::int64_t depth, std::int64_t columns) {
  return panels_for(columns) * simd::panel_width() * depth;
}

void pack_panels(const Matrix& matrix, std::int64_t depth, std::int64_t columns, float* panels) {
  const std::int64_t width = simd::panel_width();
  const std::int64_t whole = columns / width * width;
  if (whole < columns) std::fill_n(panels + whole * depth, width * depth, 0.0F);
  if (matrix.column_stride == 1) {
    return simd::copy_to_panels(matrix.data, matrix.row_stride, depth, columns, panels);
  }
  for (std::int64_t left = 0; left < columns; left += width, panels += width * depth) {
    const float* const source = matrix.data + left * matrix.column_stride;
    const std::int64_t count = std::min(width, columns - left);
    if (matrix.row_stride == 1) {
      simd::transpose(reinterpret_cast<const std::uint32_t*>(source), matrix.column_stride,
                      reinterpret_cast<std::uint32_t*>(panels), width, count, depth);
      continue;
    }
    for (std::int64_t row = 0; row < depth; ++row) {
      for (std::int64_t at = 0; at < count; ++at)
        panels[row * width + at] = source[row * matrix.row_stride + at * matrix.column_stride];
    }
  }
}

Tensor with_contiguous_rows(const Context& context, const Tensor& stack) {
  return stack.strides().back() == 1 ? stack : contiguous(context, stack);
}

Tensor stack_rows(const Context& context, std::span<const Tensor> parts) {
  const std::int64_t length = parts.front().shape().back();
  std::int64_t size = 0;
  for (const Tensor& part : parts) size += part.size();
  Tensor all = context.allocate(DType::float32, {size / length, length});
  auto* next = data_of<float>(all);
  for (const Tensor& part : parts) next = std::copy_n(data_of<float>(part), part.size(), next);
  return all;
}

void in_blocks_of_rows(const Matrix& a, std::int64_t rows, std::int64_t length,
                       const simd::Finish& finish,
                       FunctionRef<void(simd::Rows, const simd::Finish&)> multiply) {
  Interval{0, rows}.in_parts_of(most_block_rows, [&](Interval block) {
    std::array<const float*, most_block_rows> starts;
    for (std::int64_t row = 0; row < block.size(); ++row) starts[row] = a.row(block.first + row);
    multiply({starts.data(), block.size(), 1, length}, finish.from(block.first, 0));
  });
}

void share_out(const Context& context, const Extents& extents,
               FunctionRef<void(Interval rows, Interval strips)> compute) {
  const auto [rows, strips, strip_width, depth] = extents;
  const std::int64_t threads = context.threads.count();
  // A few rows are bound by reading the weights, which costs as much as this many more.
  const std::int64_t overhead = 2;
  const std::int64_t whole = (rows + overhead) * strips * strip_width * depth;
  const std::int64_t tasks = std::clamp<std::int64_t>(whole / least_work_per_task, 1, threads);

  // A thread computes height x width, and fetches height + width from the others or from memory.
  constexpr std::int64_t fetching = 4;
  std::int64_t across = 1;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t parts = 1; parts <= std::min(tasks, strips); ++parts) {
    const std::int64_t height = (rows + tasks / parts - 1) / (tasks / parts);
    const std::int64_t width = (strips + parts - 1) / parts * strip_width;
    const std::int64_t time = height * width + fetching * (height + width);
    if (time < least) std::tie(least, across) = std::pair(time, parts);
  }
  const std::int64_t down = std::min(rows, tasks / across);
  if (down * across <= 1) return compute({0, rows}, {0, strips});
  // Each thread's part is cut again, into tasks that are still efficient.
  const std::int64_t most =
      context.tasks_for_each_thread(static_cast<double>(whole) / (16 * least_work_per_task));
  const std::int64_t lower = std::clamp<std::int64_t>(rows / down / least_task_rows, 1, most);
  const std::int64_t narrower =
      std::clamp<std::int64_t>(strips / across * strip_width / least_task_columns, 1,
                               std::min(most / lower, strips / across));
  context.threads.parallel_for(static_cast<int>(down * across * lower * narrower), [&](int task) {
    const auto [part, cut] = std::div(std::int64_t{task}, lower * narrower);
    compute(Interval{0, rows}.part(part / across, down).part(cut % lower, lower),
            Interval{0, strips}.part(part % across, across).part(cut / lower, narrower));
  });
}

void multiply_stacks(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c) {
  const Shape places = c.shape().slice(0, c.rank() - 2);
  const MatrixStack lefts(with_contiguous_rows(context, a), places);
  const MatrixStack rights(b, places);
  const MatrixStack results(c, places);
  const Extents extents{c.shape()[places.rank()], panels_for(c.shape().back()), simd::panel_width(),
                        a.shape().back()};
  // Panels are used as soon as they are packed, while they are in cache.
  const std::int64_t at_once =
      std::max<std::int64_t>((32 << 10) / packed_size(extents.depth, 1), 1);

  const auto multiply_part = [&](std::int64_t place, Interval rows, Interval strips) {
    const Tensor room = context.allocate(
        DType::float32, {std::min(at_once, strips.size()) * packed_size(extents.depth, 1)});
    strips.in_parts_of(at_once, [&](Interval some) {
      const std::int64_t left = some.first * extents.strip_width;
      const std::int64_t columns =
          std::min(some.last * extents.strip_width, c.shape().back()) - left;
      pack_panels(rights[place].from(0, left), extents.depth, columns, data_of<float>(room));
      multiply_by_floats(lefts[place].from(rows.first, 0), rows.size(), extents.depth,
                         data_of<float>(room), columns,
                         {results[place].from(rows.first, left).data, c.shape().back()});
    });
  };
  // Threads take whole matrices if there are enough to go round.
  if (places.element_count() >= 4L * context.threads.count()) {
    const std::int64_t cost = c.size() / places.element_count() * extents.depth / 8 + 1;
    return context.for_each(places.element_count(), cost, [&](std::int64_t place) {
      multiply_part(place, {0, extents.rows}, {0, extents.strips});
    });
  }
  for (std::int64_t place = 0; place < places.element_count(); ++place)
    share_out(context, extents,
              [&](Interval rows, Interval strips) { multiply_part(place, rows, strips); });
}

bool has_pairs() {
  return simd::vector_width() == 16 && onednn::has_instructions(dnnl::cpu_isa::avx512_core_bf16);
}

void PanelMatrix::allocate(std::int64_t groups, std::int64_t panel_words, WeightArena* arena) {
  panel_words_ = panel_words;
  group_size_ = panels_for(columns_) * panel_words;
  const std::size_t bytes = sizeof(float) * groups * group_size_;
  packed_ = arena != nullptr ? arena->allocate(bytes) : BufferPool::uncached().allocate(bytes);
}

void PanelMatrix::multiply(const Context& context, const simd::Rows& rows, std::int64_t group,
                           Interval columns, const simd::Finish& finish) const {
  const float* const weights = panels(group, columns.first);
  switch (form_) {
    case Form::floats: return simd::multiply_panels(rows, weights, columns.size(), finish);
    case Form::triples:
      return simd::multiply_triples(rows, triples(columns.first), columns.size(), finish,
                                    own_room());
    case Form::pairs: break;
  }
  if (rows.is_paired) return simd::multiply_panels(rows, weights, columns.size(), finish);
  const std::int64_t length = (depth_ + 1) / 2;
  // Whole cache lines, and one to spare.
  const std::int64_t stride = (length + 31) / 16 * 16;
  const Tensor more = rows.count * stride > room_floats
                          ? context.allocate(DType::float32, {rows.count, stride})
                          : Tensor();
  const Matrix pairs{more ? data_of<float>(more) : own_room(), stride, 1};
  simd::pair_up(rows, pairs.data, pairs.row_stride);
  multiply_by_floats(pairs, rows.count, length, weights, columns.size(), finish, true);
}

void PanelMatrix::multiply(const Context& context, const Tensor& x, const simd::Finish& finish,
                           bool in_bytes) const {
  if (format_.kind != simd::PanelFormat::Kind::float32)
    return multiply_small(context, x, finish, in_bytes);
  const Matrix a{data_of<float>(x), depth_, 1};
  share_out(context, {x.size() / depth_, panels_for(columns_), width_, depth_},
            [&](Interval rows, Interval strips) {
              const Interval columns{strips.first * width_,
                                     std::min(strips.last * width_, columns_)};
              in_blocks_of_rows(a.from(rows.first, 0), rows.size(), depth_,
                                finish.from(rows.first, columns.first),
                                [&](simd::Rows block, const simd::Finish& part) {
                                  multiply(context, block, 0, columns, part);
                                });
            });
}

}  // namespace troupe::kernels::cpu
