#include "kernels/simd/attention.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr float hidden = -std::numeric_limits<float>::infinity();

/// Writes the scores over the products, and returns the greatest.
template <bool is_capped, bool is_masked>
HWY_INLINE float score_keys(const ScoreRow& row, const Scoring& scoring) {
  float* const given = row.products;
  const float* const mask = row.mask;
  const std::int64_t first = row.first;
  const std::int64_t last = row.last;
  const Floats scale = hn::Set(floats, scoring.scale);
  const Floats cap = hn::Set(floats, scoring.softcap);
  const bool mask_fills = scoring.mask_fills;
  Floats peaks = hn::Set(floats, hidden);
  const auto score = [&](std::int64_t at, bool is_whole) HWY_ATTR {
    Floats scores = hn::Load(floats, given + at) * scale;
    if constexpr (is_capped) scores = cap * tanh(scores / cap);
    if constexpr (is_masked) {
      const Floats amounts = floats_at(mask + at, is_whole ? lanes : std::min(lanes, last - at));
      scores = mask_fills ? hn::IfThenElse(amounts == hn::Zero(floats), scores, amounts)
                          : scores + amounts;
    }
    if (!is_whole) {
      const Floats places = hn::Iota(floats, static_cast<float>(at));
      scores = hn::IfThenElse(hn::And(places >= hn::Set(floats, static_cast<float>(first)),
                                      places < hn::Set(floats, static_cast<float>(last))),
                              scores, hn::Set(floats, hidden));
    }
    hn::Store(scores, floats, given + at);
    peaks = hn::Max(peaks, scores);
  };
  std::int64_t at = first / lanes * lanes;
  if (at < first) score(std::exchange(at, at + lanes), false);
  for (; at + lanes <= last; at += lanes) score(at, true);
  if (at < last) score(at, false);
  return hn::ReduceMax(floats, peaks);
}

HWY_INLINE float peak_score(const ScoreRow& row, const Scoring& scoring) {
  if (row.first == row.last) return hidden;
  if (scoring.softcap > 0)
    return row.mask != nullptr ? score_keys<true, true>(row, scoring)
                               : score_keys<true, false>(row, scoring);
  return row.mask != nullptr ? score_keys<false, true>(row, scoring)
                             : score_keys<false, false>(row, scoring);
}

void weigh_rows(std::span<const ScoreRow> rows, const Scoring& scoring, Weighing* weighings) {
  // A row's second pass must wait for its first. With a few rows between them, the CPU need not.
  constexpr std::size_t lead = 4;
  for (std::size_t index = 0; index < rows.size() + lead; ++index) {
    if (index < rows.size()) weighings[index].peak = peak_score(rows[index], scoring);
    if (index < lead) continue;
    const auto [products, mask, first, last] = rows[index - lead];
    Weighing& weighing = weighings[index - lead];
    const Floats shift = hn::Set(floats, weighing.peak == hidden ? 0 : weighing.peak);
    Floats sums = hn::Zero(floats);
    for (std::int64_t at = first < last ? first / lanes * lanes : last; at < last; at += lanes) {
      const Floats weights =
          exp2_of_negative((hn::Load(floats, products + at) - shift) * splat(std::numbers::log2e));
      hn::Store(weights, floats, products + at);
      sums += weights;
    }
    weighing.sum = hn::ReduceSum(floats, sums);
  }
}

/// Four floats from each of the rows 0, 4, 8 and so on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* const* rows, std::int64_t at) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    return hn::LoadU(tag, *rows + at);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, rows + hn::MaxLanes(half), at),
                       load_quads(half, rows, at));
  }
}

void transpose_keys(const float* keys, std::int64_t stride, std::int64_t count, std::int64_t depth,
                    float* panels, const float* upcoming) {
  for (std::int64_t first = 0; first < count; first += lanes) {
    std::array<const float*, lanes> rows;
    for (std::int64_t row = 0; row < lanes; ++row)
      rows[row] = keys + std::min(first + row, count - 1) * stride;
    float* const column = panels + first / panel * panel * depth + first % panel;
    std::int64_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      for (int line = 0; line < lanes / 4; ++line, upcoming += 16) __builtin_prefetch(upcoming);
      const auto quads = [&](int row) HWY_ATTR { return load_quads(floats, &rows[row], k); };
      const Floats even_low = hn::InterleaveLower(floats, quads(0), quads(2));
      const Floats even_high = hn::InterleaveUpper(floats, quads(0), quads(2));
      const Floats odd_low = hn::InterleaveLower(floats, quads(1), quads(3));
      const Floats odd_high = hn::InterleaveUpper(floats, quads(1), quads(3));
      float* const to = column + k * panel;
      hn::Store(hn::InterleaveLower(floats, even_low, odd_low), floats, to);
      hn::Store(hn::InterleaveUpper(floats, even_low, odd_low), floats, to + panel);
      hn::Store(hn::InterleaveLower(floats, even_high, odd_high), floats, to + 2 * panel);
      hn::Store(hn::InterleaveUpper(floats, even_high, odd_high), floats, to + 3 * panel);
    }
    for (; k < depth; ++k) {
      for (std::int64_t row = 0; row < lanes; ++row) column[k * panel + row] = rows[row][k];
    }
  }
}

void blend_rows(float* y, float kept, const float* x, float share, std::int64_t length) {
  const auto mix = [&](Floats old, Floats fresh) HWY_ATTR {
    return hn::MulAdd(fresh, hn::Set(floats, share), old * hn::Set(floats, kept));
  };
  std::int64_t at = 0;
  for (; at + lanes <= length; at += lanes)
    hn::StoreU(mix(hn::LoadU(floats, y + at), hn::LoadU(floats, x + at)), floats, y + at);
  if (const auto rest = static_cast<std::size_t>(length - at); rest > 0)
    hn::StoreN(mix(hn::LoadN(floats, y + at, rest), hn::LoadN(floats, x + at, rest)), floats,
               y + at, rest);
}

template <class Half>
void widen_each(const Half* row, std::int64_t stride, std::int64_t count, std::int64_t length,
                float* matrix) {
  const hn::Rebind<Half, FloatTag> halves;
  for (; count > 0; --count, row += stride, matrix += length) {
    std::int64_t at = 0;
    for (; at + lanes <= length; at += lanes) {
      __builtin_prefetch(row + at + 32 * stride);
      hn::StoreU(widened(hn::LoadU(halves, row + at)), floats, matrix + at);
    }
    if (const auto rest = static_cast<std::size_t>(length - at); rest > 0)
      hn::StoreN(widened(hn::LoadN(halves, row + at, rest)), floats, matrix + at, rest);
  }
}

void widen_halves(DType dtype, const void* rows, std::int64_t stride, std::int64_t count,
                  std::int64_t length, float* matrix) {
  dtype == DType::float16
      ? widen_each(static_cast<const hwy::float16_t*>(rows), stride, count, length, matrix)
      : widen_each(static_cast<const hwy::bfloat16_t*>(rows), stride, count, length, matrix);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(weigh_rows);
HWY_EXPORT(transpose_keys);
HWY_EXPORT(blend_rows);
HWY_EXPORT(widen_halves);

void weigh_keys(std::span<const ScoreRow> rows, const Scoring& scoring, Weighing* weighings) {
  HWY_DYNAMIC_DISPATCH(weigh_rows)(rows, scoring, weighings);
}

void pack_keys(const float* keys, std::int64_t stride, std::int64_t count, std::int64_t depth,
               float* panels, const float* upcoming) {
  HWY_DYNAMIC_DISPATCH(transpose_keys)(keys, stride, count, depth, panels, upcoming);
}

void blend(float* y, float kept, const float* x, float share, std::int64_t length) {
  HWY_DYNAMIC_DISPATCH(blend_rows)(y, kept, x, share, length);
}

void widen_rows(DType dtype, const void* rows, std::int64_t stride, std::int64_t count,
                std::int64_t length, float* matrix) {
  HWY_DYNAMIC_DISPATCH(widen_halves)(dtype, rows, stride, count, length, matrix);
}

}  // namespace troupe::kernels::cpu::simd
#endif
