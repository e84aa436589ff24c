#include "kernels/cpu/products/multiplier.hpp"

#include <algorithm>

#include "graph/ops/math/products.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/simd/simd.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

/// A right-hand matrix up to this size stays in the first-level cache, and packing it would cost
/// more than it saves.
constexpr std::int64_t most_small_elements = 4096;

/// Products of so few rows are bound by memory, so packing for them would gain nothing.
constexpr std::int64_t most_skinny_rows = 4;

template <class T>
void multiply_plainly(const T* a, const Strides& a_strides, const T* b, T* c, std::int64_t rows,
                      std::int64_t depth, std::int64_t columns) {
  // Unsigned arithmetic wraps around, as integer tensors do.
  using Wide = std::conditional_t<std::is_floating_point_v<T>, T, std::uint64_t>;
  for (std::int64_t row = 0; row < rows; ++row, c += columns) {
    std::fill_n(c, columns, T{});
    for (std::int64_t k = 0; k < depth; ++k) {
      const auto factor = static_cast<Wide>(+a[row * a_strides[0] + k * a_strides[1]]);
      for (std::int64_t column = 0; column < columns; ++column) {
        c[column] = static_cast<T>(c[column] + factor * b[k * columns + column]);
      }
    }
  }
}

void by_matrix(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c) {
  const Shape batch = c.shape().slice(0, c.rank() - 2);
  const auto batch_strides = [&](const Tensor& of) {
    return broadcast_strides(of.shape().slice(0, of.rank() - 2), of.strides(), batch);
  };
  const RowWalk matrices(batch, {batch_strides(c), batch_strides(a), batch_strides(b)});
  const Strides a_strides = a.strides().slice(a.rank() - 2);
  const std::int64_t rows = c.shape()[c.rank() - 2];
  const std::int64_t depth = a.shape().back();
  const std::int64_t columns = c.shape().back();

  const auto multiply_rows = [&](const RowWalk::Offsets& at, std::int64_t row, std::int64_t count) {
    dispatch(NumberTypes{}, c.dtype(), [&]<class T>() {
      const T* const left = data_of<T>(a) + at[1] + row * a_strides[0];
      T* const out = data_of<T>(c) + at[0] + row * columns;
      if constexpr (std::is_same_v<T, float>) {
        simd::multiply({left, a_strides[0], a_strides[1], data_of<T>(b) + at[2], columns, out,
                        columns, count, depth, columns});
      } else {
        multiply_plainly(left, a_strides, data_of<T>(b) + at[2], out, count, depth, columns);
      }
    });
  };
  context.for_ranges(
      matrices.size() * rows, depth * columns / 4 + 1, [&](std::int64_t first, std::int64_t last) {
        matrices.visit_each(first / rows, (last - 1) / rows + 1, [&](const RowWalk::Offsets& at) {
          const std::int64_t count = std::min(rows - first % rows, last - first);
          multiply_rows(at, first % rows, count);
          first += count;
        });
      });
}

}  // namespace

Packing packing_for(Engine engine, const Context& context) {
  if (engine == Engine::native) return Packing::none;
  return engine == Engine::onednn || onednn::is_faster_reduced(context) ? Packing::onednn
                                                                        : Packing::panels;
}

Verdict pays_to_pack(const Shape& a, const Shape& b) {
  const Shape matrix = b.slice(std::max<std::size_t>(b.rank(), 2) - 2);
  if (!matrix.is_static()) return {};
  if (matrix.element_count() <= most_small_elements) return false;
  if (b.rank() > 2) {
    // Such as a new token's query against a cache of keys, whose shape is new at every step.
    const std::int64_t rows = a.rank() > 1 ? a[a.rank() - 2] : 1;
    if (rows == dynamic) return {};
    if (rows <= most_skinny_rows) return false;
  }
  return true;
}

Tensor Multiplier::operator()(const Context& context, Tensor a, Tensor b) {
  const Shape shape = ir::matmul_shape(a.shape(), b.shape());
  Tensor c = context.allocate(a.dtype(), shape);
  if (b.rank() == 1) b = reshaped(context, b, {b.size(), 1});
  if (b.rank() == 2) {
    a = reshaped(context, a, {a.shape().slice(0, a.rank() - 1).element_count(), a.shape().back()});
  } else if (a.rank() == 1) {
    a = reshaped(context, a, {1, a.size()});
  }
  const Tensor stack = c.reshape(ir::matmul_shape(a.shape(), b.shape()));
  switch (c.size() == 0 ? Packing::none : packing_) {
    case Packing::none: by_matrix(context, a, contiguous(context, b), stack); break;
    case Packing::panels: multiply_stacks(context, a, b, stack); break;
    case Packing::onednn: with_onednn(context, a, b, stack); break;
  }
  return c;
}

void Multiplier::with_onednn(const Context& context, const Tensor& a, const Tensor& b,
                             const Tensor& c) {
  // oneDNN wants equal ranks, and is fast on dense matrices in either order.
  const auto operand = [&](const Tensor& given) {
    const Shape shape = Shape::filled(c.rank() - given.rank(), 1).concat(given.shape());
    AxisOrder order = memory_order(row_major(Shape::filled(c.rank(), 2)));
    if (given.strides().back() != 1) std::swap(order[c.rank() - 2], order[c.rank() - 1]);
    return in_layout(context, reshaped(context, given, shape), strides_in_order(shape, order));
  };
  const auto layout = [](const Tensor& of) { return onednn::layout_of(of.shape(), of.strides()); };
  const Tensor left = operand(a);
  const Tensor right = operand(b);
  if (!primitive_) {
    primitive_.emplace(
        context, dnnl::matmul::primitive_desc(onednn::engine(context), layout(left), layout(right),
                                              onednn::contiguous_layout(c.shape()),
                                              onednn::product_attributes(context, false)));
  }
  primitive_->run({{DNNL_ARG_SRC, data_of(left)},
                   {DNNL_ARG_WEIGHTS, data_of(right)},
                   {DNNL_ARG_DST, data_of(c)}});
}

}  // namespace troupe::kernels::cpu
