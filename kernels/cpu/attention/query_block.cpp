#include "kernels/cpu/attention/query_block.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/simd/lines.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "support/prefetch.hpp"

namespace troupe::kernels::cpu {
namespace {

constexpr float hidden = -std::numeric_limits<float>::infinity();
/// Keys are packed so many at a time, which stay in the first-level cache.
constexpr std::int64_t packed_keys = simd::widest_panel;
/// Under a causal mask, so many rows stop at the same key.
constexpr std::int64_t mixed_rows = 4 * simd::band;

std::int64_t rounded_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step * step;
}

Interval overlap(Interval a, Interval b) {
  const std::int64_t first = std::clamp(a.first, b.first, b.last);
  return {first, std::clamp(a.last, first, b.last)};
}

/// A few queries spend most of their time waiting for keys. They come fastest when read in order.
void fetch_rows(const MatrixStack& stack, std::int64_t head, Interval rows) {
  constexpr std::int64_t line = 16;
  constexpr std::int64_t ahead = 32 * line;
  if (stack.tensor().dtype() != DType::float32) return;
  const Matrix all = stack[head];
  if (all.column_stride != 1 || all.row_stride != stack.tensor().shape().back()) return;
  const float* const first = all.row(rows.first);
  const std::int64_t count = rows.size() * all.row_stride;
  prefetch(first, std::min(count, ahead) * sizeof(float));
  for (std::int64_t at = 0; at + ahead < count; at += line) {
    __builtin_prefetch(first + at + ahead);
    static_cast<void>(*static_cast<const volatile float*>(first + at));
  }
}

/// Whether values lie as one panel would, as those of a cache do if a head is as wide.
bool is_panel(const Matrix& values, std::int64_t width) {
  return width == simd::panel_width() && values.row_stride == width && values.column_stride == 1 &&
         reinterpret_cast<std::uintptr_t>(values.data) % (simd::vector_width() * sizeof(float)) ==
             0;
}

}  // namespace

AttentionRoom::AttentionRoom(const Context& context, const Heads& heads, std::int64_t rows) {
  const std::int64_t keys = std::min(key_segment, rounded_up(heads.key_count, packed_keys));
  const std::int64_t operand =
      std::max(heads.depth * packed_keys, keys * rounded_up(heads.width, simd::widest_panel));
  const bool widens = dtypes::halves.contains(heads.keys.tensor().dtype()) ||
                      dtypes::halves.contains(heads.values.tensor().dtype());
  memory = context.allocate(DType::float32,
                            {rows * (scores_stride + heads.width) + (widens ? 2 : 1) * operand});
  scores = data_of<float>(memory);
  packed = scores + rows * scores_stride;
  widened = packed + operand;
  sums = widens ? widened + operand : widened;
}

QueryBlock::QueryBlock(const Heads& heads, std::int64_t key_head, Interval rows)
    : heads_(heads), key_head_(key_head), rows_(rows) {
  const std::int64_t group = heads.operands.group;
  for (std::int64_t first = 0; first < std::min(group, rows.size()); ++first) {
    const std::int64_t head = key_head * group + (rows.first + first) % group;
    const Matrix queries = heads.queries[head];
    const Matrix masks = heads.masks ? (*heads.masks)[head] : Matrix{nullptr, 0, 1};
    const Matrix results = heads.results[head];
    for (std::int64_t row = first, position = (rows.first + first) / group; row < rows.size();
         row += group, ++position) {
      queries_[row] = queries.row(position);
      masks_[row] = masks.row(position);
      results_[row] = results.row(position);
      visible_[row] = heads.visible(key_head, position);
    }
  }
}

Interval QueryBlock::segments() const {
  const Interval keys = seen_by({0, rows_.size()}, {0, heads_.key_count});
  const std::int64_t first = keys.first / key_segment;
  return {first, std::max(first + 1, (keys.last + key_segment - 1) / key_segment)};
}

Interval QueryBlock::seen_by(Interval rows, Interval keys) const {
  return overlap({visible_[rows.first].first, visible_[rows.last - 1].last}, keys);
}

void QueryBlock::weigh(std::int64_t segment, const AttentionRoom& room, float* sums,
                       simd::Weighing* weighings) const {
  const std::int64_t origin = segment * key_segment;
  const Interval keys = seen_by({0, rows_.size()}, {origin, origin + key_segment});
  const Matrix scores{room.scores, AttentionRoom::scores_stride, 1};
  if (room.head != nullptr) {
    room.head->turn_to(key_head_);
    room.head->score({queries_.data(), rows_.size(), 1, heads_.depth}, keys, scores);
  } else {
    if (rows_.size() <= mixed_rows) fetch_rows(heads_.keys, key_head_, keys);
    score(keys, origin, room);
  }
  std::array<simd::ScoreRow, most_rows> products;
  for (std::int64_t row = 0; row < rows_.size(); ++row) {
    const Interval own = overlap(visible_[row], keys);
    products[row] = {scores.row(row), masks_[row] != nullptr ? masks_[row] + origin : nullptr,
                     own.first - origin, own.last - origin};
  }
  simd::weigh_keys(std::span(products).first(rows_.size()), heads_.scoring, weighings);
  const simd::Finish place =
      sums != nullptr ? simd::Finish{sums, heads_.width} : simd::Finish{.ys = results_.data()};
  room.head != nullptr ? room.head->mix(scores, rows_.size(), keys, place)
                       : mix(keys, origin, room, place);
}

void QueryBlock::score(Interval keys, std::int64_t origin, const AttentionRoom& room) const {
  const std::int64_t lanes = simd::vector_width();
  Interval rows{0, 0};
  for (std::int64_t left = keys.first; left < keys.last; left = rounded_up(left + 1, packed_keys)) {
    const Interval some{left, std::min(rounded_up(left + 1, packed_keys), keys.last)};
    while (rows.last < rows_.size() && visible_[rows.last].first < some.last) ++rows.last;
    while (rows.first < rows.last && visible_[rows.first].last <= some.first) ++rows.first;
    if (rows.size() == 0) continue;
    const Matrix given = float_rows(heads_.keys, key_head_, some, room.widened);
    // The values are wanted next, and come from memory while the keys are turned.
    const float* const values = heads_.values.tensor().dtype() == DType::float32
                                    ? heads_.values[key_head_].row(some.first)
                                    : given.data;
    pack_key_panels(given, some.size(), heads_.depth, room.packed, values);
    // Whole vectors are quicker to store, and there is room for them.
    simd::multiply_panels({&queries_[rows.first], rows.size(), 1, heads_.depth}, room.packed,
                          rounded_up(some.size(), lanes),
                          {room.scores + rows.first * AttentionRoom::scores_stride + left - origin,
                           AttentionRoom::scores_stride});
  }
}

void QueryBlock::mix(Interval keys, std::int64_t origin, const AttentionRoom& room,
                     const simd::Finish& sums) const {
  const Matrix values = keys.size() > 0 ? float_rows(heads_.values, key_head_, keys, room.widened)
                                        : Matrix{room.packed, 0, 1};
  const float* panels = values.data;
  if (!is_panel(values, heads_.width)) {
    pack_panels(values, keys.size(), heads_.width, room.packed);
    panels = room.packed;
  }
  const std::int64_t panel = simd::panel_width();
  Interval{0, rows_.size()}.in_parts_of(mixed_rows, [&](Interval rows) {
    const Interval seen = seen_by(rows, keys);
    std::array<const float*, mixed_rows> weights;
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      float* const start = room.scores + row * AttentionRoom::scores_stride;
      const Interval own = overlap(visible_[row], seen);
      std::fill(start + (seen.first - origin), start + (own.first - origin), 0.0F);
      std::fill(start + (own.last - origin), start + (seen.last - origin), 0.0F);
      weights[row - rows.first] = start;
    }
    for (std::int64_t left = 0; left < heads_.width; left += panel) {
      simd::multiply_panels({weights.data(), rows.size(), 1, seen.size(), seen.first - origin},
                            panels + left * keys.size() + (seen.first - keys.first) * panel,
                            std::min(panel, heads_.width - left), sums.from(rows.first, left));
    }
  });
}

void QueryBlock::merge(const float* sums, const simd::Weighing* weighings,
                       simd::Weighing* totals) const {
  for (std::int64_t row = 0; row < rows_.size(); ++row) {
    simd::Weighing& total = totals[row];
    const auto [peak, sum] = weighings[row];
    const bool rises = peak > total.peak;
    const float kept = rises ? std::exp(total.peak - peak) : 1;
    const float share = rises || peak == total.peak ? 1 : std::exp(peak - total.peak);
    simd::blend(results_[row], kept, sums + row * heads_.width, share, heads_.width);
    total = {rises ? peak : total.peak, total.sum * kept + sum * share};
  }
}

void QueryBlock::finish(const simd::Weighing* totals) const {
  const std::int64_t group = heads_.operands.group;
  for (std::int64_t row = 0; row < rows_.size(); ++row) {
    float sum = totals[row].sum;
    if (const float* const sinks = heads_.operands.sinks) {
      const std::int64_t head = key_head_ * group + (rows_.first + row) % group;
      sum += std::exp(sinks[head % heads_.shape.back()] - totals[row].peak);
    }
    if (sum > 0 || !settle_degenerate(row)) simd::scale(results_[row], heads_.width, 1 / sum);
  }
}

bool QueryBlock::settle_degenerate(std::int64_t row) const {
  const auto [first, last] = visible_[row];
  const float* const mask = masks_[row];
  const bool is_blind =
      first == last || (mask != nullptr && std::all_of(mask + first, mask + last,
                                                       [](float each) { return each == hidden; }));
  const bool gives_zeros = heads_.op.blind_as_zero && is_blind;
  if (!gives_zeros && !heads_.op.nan_as_zero) return false;
  std::fill_n(results_[row], heads_.width, 0.0F);
  // A weight of 0 still turns a value that is not finite into NaN.
  std::vector<float> room(gives_zeros ? 0 : heads_.width);
  for (std::int64_t key = first; key < last && !gives_zeros; ++key) {
    const Matrix value = float_rows(heads_.values, key_head_, {key, key + 1}, room.data());
    for (std::int64_t at = 0; at < heads_.width; ++at)
      results_[row][at] += 0 * value.data[at * value.column_stride];
  }
  return true;
}

}  // namespace troupe::kernels::cpu
