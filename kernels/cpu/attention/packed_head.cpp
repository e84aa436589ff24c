#include "kernels/cpu/attention/packed_head.hpp"

#include <algorithm>
#include <array>

#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {
namespace {

using RowStarts = std::array<const float*, most_block_rows>;

simd::Rows rows_of(const Matrix& matrix, std::int64_t count, std::int64_t length,
                   RowStarts& starts) {
  for (std::int64_t row = 0; row < count; ++row) starts[row] = matrix.row(row);
  return {starts.data(), count, 1, length};
}

/// Rounds `rows` into `pairs`, which may be where they lie.
simd::Rows in_pairs(const simd::Rows& rows, const Matrix& pairs, RowStarts& starts) {
  simd::pair_up(rows, pairs.data, pairs.row_stride);
  simd::Rows paired = rows_of(pairs, rows.count, (rows.segment_length + 1) / 2, starts);
  paired.is_paired = true;
  return paired;
}

}  // namespace

bool PackedHead::suits(const Heads& heads) {
  return !heads.op.left && !heads.op.right && heads.operands.lengths.empty() &&
         heads.masked_count >= heads.key_count && heads.depth > 0;
}

PackedHead::PackedHead(const Context& context, const Heads& heads, std::int64_t rows, bool pairs)
    : heads_(heads), pairs_(pairs) {
  const auto floats = [&](const Shape& shape) { return context.allocate(DType::float32, shape); };
  const std::int64_t segment = std::min(heads.key_count, key_segment);
  keys_ = floats({packed_size(words(heads.depth), heads.key_count)});
  values_ = floats({packed_size(words(heads.key_count), heads.width)});
  widened_ = floats({segment, std::max(heads.depth, heads.width)});
  if (!pairs) return;
  plain_ = floats({std::max(packed_size(heads.depth, segment), packed_size(segment, heads.width))});
  paired_queries_ = floats({rows, words(heads.depth) + simd::vector_width()});
}

float* PackedHead::keys_from(std::int64_t key) const {
  return data_of<float>(keys_) + key * words(heads_.depth);
}

float* PackedHead::values_from(std::int64_t key) const {
  return data_of<float>(values_) + packed_size(words(key), heads_.width);
}

void PackedHead::turn_to(std::int64_t key_head) {
  if (std::exchange(key_head_, key_head) == key_head) return;
  const std::int64_t panel = simd::panel_width();
  const auto pack = [&](std::int64_t depth, std::int64_t columns, float* target, const auto& fill) {
    fill(pairs_ ? data_of<float>(plain_) : target);
    for (std::int64_t left = 0; pairs_ && left < columns; left += panel)
      simd::pair_up_panel(data_of<float>(plain_) + left * depth, depth,
                          target + left * words(depth));
  };
  for (std::int64_t first = 0; first < heads_.key_count; first += key_segment) {
    const Interval some{first, std::min(first + key_segment, heads_.key_count)};
    pack(heads_.depth, some.size(), keys_from(first), [&](float* panels) {
      const Matrix keys = float_rows(heads_.keys, key_head, some, data_of<float>(widened_));
      pack_key_panels(keys, some.size(), heads_.depth, panels, keys.data);
    });
    pack(some.size(), heads_.width, values_from(first), [&](float* panels) {
      pack_panels(float_rows(heads_.values, key_head, some, data_of<float>(widened_)), some.size(),
                  heads_.width, panels);
    });
  }
}

void PackedHead::score(simd::Rows queries, Interval keys, const Matrix& scores) const {
  RowStarts starts;
  if (pairs_)
    queries =
        in_pairs(queries, {data_of<float>(paired_queries_), paired_queries_.shape()[1], 1}, starts);
  // Whole vectors are quicker to store, and there is room for them.
  const std::int64_t lanes = simd::vector_width();
  simd::multiply_panels(queries, keys_from(keys.first), (keys.size() + lanes - 1) / lanes * lanes,
                        {scores.data, scores.row_stride});
}

void PackedHead::mix(const Matrix& weights, std::int64_t rows, Interval keys,
                     const simd::Finish& sums) const {
  RowStarts starts;
  const simd::Rows given = rows_of(weights, rows, keys.size(), starts);
  simd::multiply_panels(pairs_ ? in_pairs(given, weights, starts) : given, values_from(keys.first),
                        heads_.width, sums);
}

}  // namespace troupe::kernels::cpu
