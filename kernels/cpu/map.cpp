#include "kernels/cpu/map.hpp"

#include <cstring>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

/// Such as the channels of a pixel. Calling a function for each would take longer than the work.
constexpr std::int64_t longest_joined_row = 64;

RowWalk walk_over(const Shape& shape, const Strides& strides, Map::Operands operands) {
  std::array<Strides, RowWalk::max_operands> all{strides};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    all[index + 1] = broadcast_strides(operands[index]->shape(), operands[index]->strides(), shape);
  }
  return {shape, std::span(all).first(operands.size() + 1)};
}

/// Copies `count` elements of up to 8 bytes, with steps counted in elements.
void copy_elements(const void* source, std::int64_t source_step, void* target,
                   std::int64_t target_step, std::int64_t count, std::int64_t width) {
  const auto copy_as = [&]<class T>(T /*element*/) {
    for (std::int64_t index = 0; index < count; ++index) {
      std::memcpy(static_cast<T*>(target) + index * target_step,
                  static_cast<const T*>(source) + index * source_step, sizeof(T));
    }
  };
  switch (width) {
    case 1: copy_as(std::uint8_t{}); break;
    case 2: copy_as(std::uint16_t{}); break;
    case 4: copy_as(std::uint32_t{}); break;
    default: copy_as(std::uint64_t{});
  }
}

}  // namespace

Map::Map(RowFunction function, RowParameters parameters, DType dtype, const Shape& shape,
         const Strides& strides, Operands operands)
    : function_(function),
      parameters_(parameters),
      dtype_(dtype),
      shape_(shape),
      strides_(strides),
      walk_(walk_over(shape, strides, operands)) {
  widths_[0] = static_cast<std::int64_t>(byte_width(dtype));
  adjacent_ = walk_.steps()[0] == 1 || walk_.row_length() == 1;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Tensor& operand = *operands[index];
    widths_[index + 1] = static_cast<std::int64_t>(byte_width(operand.dtype()));
    can_overwrite_[index] =
        operand.dtype() == dtype && operand.shape() == shape && operand.strides() == strides;
    repeats_[index] = walk_.steps()[index + 1] == 0;
    adjacent_ &= walk_.steps()[index + 1] == 0 || walk_.steps()[index + 1] == 1;
  }
  constexpr std::int64_t longest_lone_row = 4096;
  if (adjacent_ && walk_.row_length() == walk_.size() && walk_.size() <= longest_lone_row)
    lone_row_ = walk_.size();
  joins_rows_ = adjacent_ && has_short_rows_in_turn(operands.size());
}

bool Map::has_short_rows_in_turn(std::size_t operands) const {
  const std::int64_t length = walk_.row_length();
  if (length > longest_joined_row || length == walk_.size() || std::ranges::max(widths_) > 8)
    return false;
  for (std::size_t index = 0; index <= operands; ++index) {
    const std::int64_t row_step = walk_.row_steps()[index];
    if (row_step != 0 && (row_step != length || walk_.steps()[index] != 1)) return false;
  }
  return true;
}

void Map::run_joined(Row row, std::int64_t rows) const {
  constexpr std::int64_t most = 16 * longest_joined_row;
  std::array<std::array<std::uint64_t, most>, Row::max_inputs> repeated;
  const std::int64_t length = row.length;
  const std::int64_t at_once = std::min(rows, most / length / 16 * 16);
  for (std::size_t index = 0; index < Row::max_inputs; ++index) {
    if (row.in[index] == nullptr || row.repeats[index] || walk_.row_steps()[index + 1] != 0)
      continue;
    const std::int64_t bytes = length * widths_[index + 1];
    for (std::int64_t copy = 0; copy < at_once; ++copy)
      std::memcpy(reinterpret_cast<std::byte*>(repeated[index].data()) + copy * bytes,
                  row.in[index], bytes);
    row.in[index] = repeated[index].data();
  }
  for (; rows > 0; rows -= at_once) {
    row.length = std::min(rows, at_once) * length;
    function_(row);
    step_rows(row, std::min(rows, at_once));
  }
}

void Map::step_rows(Row& row, std::int64_t rows) const {
  row.out = static_cast<std::byte*>(row.out) + rows * walk_.row_steps()[0] * widths_[0];
  for (std::size_t index = 0; index < Row::max_inputs; ++index) {
    row.in[index] = static_cast<const std::byte*>(row.in[index]) +
                    rows * walk_.row_steps()[index + 1] * widths_[index + 1];
  }
}

Strides Map::result_layout(const Shape& shape, Operands operands) {
  for (const Tensor* const operand : operands) {
    if (operand->shape() == shape && is_dense(shape, operand->strides())) return operand->strides();
  }
  for (const Tensor* const operand : operands) {
    if (operand->shape() == shape) return layout_like(shape, *operand);
  }
  return row_major(shape);
}

Tensor Map::compute(const Context& context, Operands operands) const {
  const std::size_t spare = spare_operand(operands);
  Tensor target =
      spare < operands.size() ? *operands[spare] : context.allocate(dtype_, shape_, strides_);
  write(context, target, operands);
  return target;
}

void Map::write(const Context& context, const Tensor& target, Operands operands) const {
  const std::size_t count = operands.size();
  if (lone_row_ > 0) {
    Row row{data_of(target), {}, repeats_, lone_row_, parameters_};
    for (std::size_t index = 0; index < count; ++index) row.in[index] = data_of(*operands[index]);
    return function_(row);
  }
  const auto run_rows = [&](const RowWalk::Offsets& at, std::int64_t length, std::int64_t rows) {
    Row row{data_of(target) + at[0] * widths_[0], {}, repeats_, length, parameters_};
    for (std::size_t index = 0; index < count; ++index) {
      row.in[index] = data_of(*operands[index]) + at[index + 1] * widths_[index + 1];
    }
    if (joins_rows_ && rows >= 64) return run_joined(row, rows);
    while (true) {
      adjacent_ ? function_(row) : run_strided(row);
      if (--rows == 0) return;
      step_rows(row, 1);
    }
  };
  context.for_ranges(walk_.size(), 1, [&](std::int64_t first, std::int64_t last) {
    walk_.visit_runs(first, last, run_rows);
  });
}

void Map::run_strided(const Row& row) const {
  // Strings cannot be moved as bytes, so they go one at a time.
  const bool movable = std::ranges::max(widths_) <= 8;
  constexpr std::int64_t most = 256;
  const std::int64_t piece = movable ? most : 1;
  std::array<std::array<std::uint64_t, most>, RowWalk::max_operands> gathered;

  for (std::int64_t done = 0; done < row.length; done += piece) {
    Row part = row;
    part.length = std::min(piece, row.length - done);
    for (std::size_t index = 0; index < Row::max_inputs; ++index) {
      if (row.in[index] == nullptr || row.repeats[index]) continue;
      const std::int64_t step = walk_.steps()[index + 1];
      part.in[index] =
          static_cast<const std::byte*>(row.in[index]) + done * step * widths_[index + 1];
      if (step == 1 || !movable) continue;
      copy_elements(part.in[index], step, gathered[index + 1].data(), 1, part.length,
                    widths_[index + 1]);
      part.in[index] = gathered[index + 1].data();
    }
    const std::int64_t step = walk_.steps()[0];
    void* const out = static_cast<std::byte*>(row.out) + done * step * widths_[0];
    const bool scatters = step != 1 && movable;
    part.out = scatters ? gathered[0].data() : out;
    function_(part);
    if (scatters) copy_elements(part.out, 1, out, step, part.length, widths_[0]);
  }
}

Tensor Arithmetic::apply(Formula formula, std::initializer_list<const Tensor*> operands,
                         RowParameters parameters) const {
  Shape shape;
  for (const Tensor* const operand : operands) shape = ir::broadcast(shape, operand->shape());
  const DType dtype = (*std::prev(operands.end()))->dtype();
  return Map(row_function(formula, dtype), parameters, dtype, shape,
             Map::result_layout(shape, operands), operands)
      .compute(context_, operands);
}

// NOLINTBEGIN(performance-unnecessary-value-param): a copy is what keeps an lvalue from being
// overwritten.
Tensor Arithmetic::operator()(Formula formula, Tensor a, RowParameters parameters) const {
  return apply(formula, {&a}, parameters);
}

Tensor Arithmetic::operator()(Formula formula, Tensor a, Tensor b) const {
  return apply(formula, {&a, &b}, {});
}

Tensor Arithmetic::operator()(Formula formula, Tensor a, Tensor b, Tensor c) const {
  return apply(formula, {&a, &b, &c}, {});
}

Tensor Arithmetic::operator()(Formula formula, Tensor a, double b) const {
  const Tensor scalar = Tensor::scalar(b).cast(a.dtype());
  return apply(formula, {&a, &scalar}, {});
}
// NOLINTEND(performance-unnecessary-value-param)

void Arithmetic::accumulate(Formula formula, const Tensor& target, const Tensor& operand) const {
  const std::array operands{&target, &operand};
  Map(row_function(formula, target.dtype()), {}, target.dtype(), target.shape(), target.strides(),
      operands)
      .write(context_, target, operands);
}

}  // namespace troupe::kernels::cpu
