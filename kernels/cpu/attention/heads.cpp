#include "kernels/cpu/attention/heads.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {
namespace {

Shape in_groups(Shape heads, std::int64_t group) {
  if (group > 1) heads[heads.rank() - 1] /= group;
  return heads;
}

/// Halves are widened a row at a time.
Tensor readable_rows(const Context& context, const Tensor& stack) {
  return stack.dtype() == DType::float32 ? stack : with_contiguous_rows(context, stack);
}

/// Far enough for any tensor, and near enough to be added to another.
std::int64_t bounded(std::int64_t distance) {
  constexpr std::int64_t far = std::int64_t{1} << 60;
  return std::clamp(distance, -far, far);
}

}  // namespace

Heads::Heads(const Context& context, const ops::Attention& options, const AttentionOperands& given)
    : op(options),
      operands(given),
      shape(given.result.shape().slice(0, given.result.rank() - 2)),
      key_shape(in_groups(shape, given.group)),
      query_count(given.result.shape()[shape.rank()]),
      key_count(given.value.shape()[given.value.rank() - 2]),
      depth(given.query.shape().back()),
      width(given.result.shape().back()),
      masked_count(op.pads_mask && given.mask ? given.mask.shape().back() : key_count),
      scoring{op.scales_by_depth ? op.scale / std::sqrt(static_cast<float>(depth)) : op.scale,
              op.softcap, op.mask_fills},
      // A mask may have more rows or columns than the scores, which then repeat.
      queries(with_contiguous_rows(context, given.query), shape, {query_count, depth}),
      keys(readable_rows(context, given.key), key_shape, {key_count, depth}),
      values(readable_rows(context, given.value), key_shape),
      results(given.result, shape) {
  const Tensor& mask = given.mask;
  if (!mask) return;
  Shape whole_rows =
      Shape::filled(2 - std::min<std::size_t>(mask.rank(), 2), 1).concat(mask.shape());
  whole_rows[whole_rows.rank() - 1] = masked_count;
  masks.emplace(with_contiguous_rows(context, broadcast_to(mask, whole_rows)), shape,
                Shape{query_count, masked_count});
}

Interval Heads::visible(std::int64_t key_head, std::int64_t position) const {
  const auto of_item = [&](std::span<const std::int64_t> numbers, std::int64_t usual) {
    if (numbers.empty()) return usual;
    return bounded(numbers[numbers.size() == 1 ? 0 : key_head / key_shape.back()]);
  };
  const std::int64_t own = of_item(operands.starts, 0) + position;
  std::int64_t last = std::min({key_count, masked_count, of_item(operands.lengths, key_count)});
  const bool sees_all = op.last_sees_all && position + 1 == query_count;
  if (op.right && !sees_all) last = std::clamp<std::int64_t>(own + bounded(*op.right) + 1, 0, last);
  return {op.left ? std::clamp<std::int64_t>(own - bounded(*op.left), 0, last) : 0, last};
}

Matrix float_rows(const MatrixStack& stack, std::int64_t head, Interval rows, float* room) {
  const Tensor& all = stack.tensor();
  if (all.dtype() == DType::float32) return stack[head].from(rows.first, 0);
  const std::int64_t stride = all.strides()[all.rank() - 2];
  const std::int64_t length = all.shape().back();
  simd::widen_rows(all.dtype(),
                   data_of<std::uint16_t>(all) + stack.offset_of(head) + rows.first * stride,
                   stride, rows.size(), length, room);
  return {room, length, 1};
}

void pack_key_panels(const Matrix& keys, std::int64_t count, std::int64_t depth, float* panels,
                     const float* upcoming) {
  keys.column_stride == 1
      ? simd::pack_keys(keys.data, keys.row_stride, count, depth, panels, upcoming)
      : pack_panels({keys.data, keys.column_stride, keys.row_stride}, depth, count, panels);
}

}  // namespace troupe::kernels::cpu
