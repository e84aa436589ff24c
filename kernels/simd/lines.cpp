#include "kernels/simd/lines.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// A vector's worth of a row.
struct Whole {
  HWY_INLINE Floats load(const float* row) const { return hn::LoadU(floats, row + at); }
  HWY_INLINE void store(Floats x, float* row) const { hn::StoreU(x, floats, row + at); }
  static HWY_INLINE Floats padded(Floats x, Floats /*filler*/) { return x; }

  std::int64_t at;
};

/// What is left at its end. The other lanes load as 0, until they are `padded`.
struct Tail {
  HWY_INLINE Floats load(const float* row) const { return hn::LoadN(floats, row + at, count); }
  HWY_INLINE void store(Floats x, float* row) const { hn::StoreN(x, floats, row + at, count); }
  HWY_INLINE Floats padded(Floats x, Floats filler) const {
    return hn::IfThenElse(hn::FirstN(floats, count), x, filler);
  }

  std::int64_t at;
  std::size_t count;
};

template <class Visit>
HWY_INLINE void each_part(std::int64_t length, const Visit& visit, std::int64_t at = 0) {
  for (; at + lanes <= length; at += lanes) visit(Whole{at});
  if (at < length) visit(Tail{at, static_cast<std::size_t>(length - at)});
}

/// Combines `term(part)` over a row, lane by lane, in four chains that the CPU can overlap.
template <class Term, class Combine>
HWY_INLINE Floats fold(std::int64_t length, Floats identity, const Term& term,
                       const Combine& combine) {
  Floats a = identity;
  Floats b = identity;
  Floats c = identity;
  Floats d = identity;
  std::int64_t at = 0;
  for (; at + 4 * lanes <= length; at += 4 * lanes) {
    a = combine(a, term(Whole{at}));
    b = combine(b, term(Whole{at + lanes}));
    c = combine(c, term(Whole{at + 2 * lanes}));
    d = combine(d, term(Whole{at + 3 * lanes}));
  }
  each_part(
      length, [&](auto part) HWY_ATTR { a = combine(a, part.padded(term(part), identity)); }, at);
  return combine(combine(a, b), combine(c, d));
}

template <class Term>
HWY_INLINE float sum_of(std::int64_t length, const Term& term) {
  return hn::ReduceSum(floats, fold(length, hn::Zero(floats), term,
                                    [](Floats a, Floats b) HWY_ATTR { return a + b; }));
}

float sum_row(const float* row, std::int64_t length) {
  return sum_of(length, [&](auto part) HWY_ATTR { return part.load(row); });
}

HWY_INLINE Floats peak_of(const float* x, std::int64_t length) {
  return hn::MaxOfLanes(floats, fold(
                                    length, splat(-std::numeric_limits<double>::infinity()),
                                    [&](auto part) HWY_ATTR { return part.load(x); },
                                    [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); }));
}

float exponentiate_row(const float* x, float* y, std::int64_t length) {
  const Floats peak = peak_of(x, length);
  return sum_of(length, [&](auto part) HWY_ATTR {
    const Floats power = exp2_of_negative((part.load(x) - peak) * splat(std::numbers::log2e));
    part.store(power, y);
    return power;
  });
}

void scale_row(float* row, std::int64_t length, float factor) {
  each_part(length, [&](auto part) HWY_ATTR { part.store(part.load(row) * splat(factor), row); });
}

void log_softmax_row(const float* x, float* y, std::int64_t length) {
  const Floats peak = peak_of(x, length);
  // The peaks give 1 each. They are counted apart, so that powers far below 1 are not rounded away.
  Floats peaks = hn::Zero(floats);
  const float others = sum_of(length, [&](auto part) HWY_ATTR {
    const Floats shifted = part.load(x) - peak;
    const auto is_peak = part.padded(shifted, splat(-1)) == hn::Zero(floats);
    peaks = peaks + hn::IfThenElseZero(is_peak, splat(1));
    return hn::IfThenZeroElse(is_peak, exp_of_negative(shifted));
  });
  const Floats total = splat(std::log1p(others + (hn::ReduceSum(floats, peaks) - 1)));
  each_part(length, [&](auto part) HWY_ATTR { part.store(part.load(x) - peak - total, y); });
}

void log_softmax_columns(const Lines& lines, float* y) {
  each_part(lines.length, [&](auto part) HWY_ATTR {
    const auto x = [&](std::int64_t line)
                       HWY_ATTR { return part.load(lines.first + line * lines.stride); };
    Floats peak = x(0);
    for (std::int64_t line = 1; line < lines.count; ++line) peak = hn::Max(peak, x(line));
    // As in a row, the peaks are counted apart.
    Floats ties = splat(-1);
    Floats others = hn::Zero(floats);
    for (std::int64_t line = 0; line < lines.count; ++line) {
      const Floats shifted = x(line) - peak;
      const auto is_peak = shifted == hn::Zero(floats);
      ties = ties + hn::IfThenElseZero(is_peak, splat(1));
      others = others + hn::IfThenZeroElse(is_peak, exp_of_negative(shifted));
    }
    std::array<float, lanes> totals;
    hn::StoreU(ties + others, floats, totals.data());
    for (float& each : totals) each = std::log1p(each);
    const Floats total = hn::LoadU(floats, totals.data());
    for (std::int64_t line = 0; line < lines.count; ++line)
      part.store(x(line) - peak - total, y + line * lines.stride);
  });
}

/// It adds in stretches, so that no chain is long enough to lose much.
template <class Term>
HWY_INLINE float mean_of(const float* x, std::int64_t length, const Term& term) {
  constexpr std::int64_t stretch = 4096;
  double sum = 0;
  for (std::int64_t at = 0; at < length; at += stretch) {
    sum += sum_of(std::min(stretch, length - at),
                  [&](auto part) HWY_ATTR { return term(part.load(x + at)); });
  }
  return static_cast<float>(sum / static_cast<double>(length));
}

Standard find_standard(const float* x, std::int64_t length, float epsilon, bool centres) {
  const float mean = centres ? mean_of(x, length, [](Floats each) HWY_ATTR { return each; }) : 0;
  const float variance = mean_of(
      x, length, [&](Floats each) HWY_ATTR { return (each - splat(mean)) * (each - splat(mean)); });
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

void standardise_row(const float* x, float* y, std::int64_t length, Standard standard,
                     const float* scale, const float* bias) {
  const Floats mean = splat(standard.mean);
  const Floats factor = splat(standard.factor);
  each_part(length, [&](auto part) HWY_ATTR {
    part.store(hn::MulAdd((part.load(x) - mean) * factor, part.load(scale),
                          bias != nullptr ? part.load(bias) : hn::Zero(floats)),
               y);
  });
}

void standardise_row_evenly(const float* x, float* y, std::int64_t length, Standard standard,
                            float bias) {
  each_part(length, [&](auto part) HWY_ATTR {
    part.store(hn::MulAdd(part.load(x) - splat(standard.mean), splat(standard.factor), splat(bias)),
               y);
  });
}

void peaks_of_rows(const Lines& lines, float* peaks) {
  // As integers, magnitudes are in the same order, and NaN lies beyond infinity.
  const hn::RebindToSigned<FloatTag> bits;
  constexpr auto infinity = std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity());
  for (std::int64_t index = 0; index < lines.count; ++index) {
    auto peak = hn::Zero(bits);
    each_part(lines.length, [&, line = lines.first + index * lines.stride](auto part) HWY_ATTR {
      peak = hn::Max(peak, hn::BitCast(bits, hn::Abs(part.load(line))));
    });
    peaks[index] = std::bit_cast<float>(std::min(hn::ReduceMax(bits, peak), infinity));
  }
}

void sum_of_rows(const Lines& lines, float* sums) {
  const auto [first, stride, count, length] = lines;
  constexpr std::int64_t at_once = 4;
  std::fill_n(sums, length, 0.0F);
  std::int64_t index = 0;
  for (; index + at_once <= count; index += at_once) {
    each_part(length, [&, row = first + index * stride, step = stride](auto part) HWY_ATTR {
      const Floats four = (part.load(row) + part.load(row + step)) +
                          (part.load(row + 2 * step) + part.load(row + 3 * step));
      part.store(part.load(sums) + four, sums);
    });
  }
  for (; index < count; ++index) {
    each_part(length, [&, row = first + index * stride](auto part)
                          HWY_ATTR { part.store(part.load(sums) + part.load(row), sums); });
  }
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(exponentiate_row);
HWY_EXPORT(scale_row);
HWY_EXPORT(log_softmax_row);
HWY_EXPORT(log_softmax_columns);
HWY_EXPORT(find_standard);
HWY_EXPORT(standardise_row);
HWY_EXPORT(standardise_row_evenly);
HWY_EXPORT(peaks_of_rows);
HWY_EXPORT(sum_row);
HWY_EXPORT(sum_of_rows);

float exponentiate(const float* x, float* y, std::int64_t length) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_row)(x, y, length);
}

void scale(float* row, std::int64_t length, float factor) {
  HWY_DYNAMIC_DISPATCH(scale_row)(row, length, factor);
}

void log_softmax(const float* x, float* y, std::int64_t length) {
  HWY_DYNAMIC_DISPATCH(log_softmax_row)(x, y, length);
}

void log_softmax_across(const Lines& lines, float* y) {
  HWY_DYNAMIC_DISPATCH(log_softmax_columns)(lines, y);
}

Standard standard_of(const float* x, std::int64_t length, float epsilon, bool centres) {
  return HWY_DYNAMIC_DISPATCH(find_standard)(x, length, epsilon, centres);
}

void standardise(const float* x, float* y, std::int64_t length, Standard standard,
                 const float* scale, const float* bias) {
  HWY_DYNAMIC_DISPATCH(standardise_row)(x, y, length, standard, scale, bias);
}

void standardise_evenly(const float* x, float* y, std::int64_t length, Standard standard,
                        float bias) {
  HWY_DYNAMIC_DISPATCH(standardise_row_evenly)(x, y, length, standard, bias);
}

float sum(const float* row, std::int64_t length) {
  return HWY_DYNAMIC_DISPATCH(sum_row)(row, length);
}

void find_peaks(const Lines& lines, float* peaks) {
  HWY_DYNAMIC_DISPATCH(peaks_of_rows)(lines, peaks);
}

void add_up(const Lines& lines, float* sums) { HWY_DYNAMIC_DISPATCH(sum_of_rows)(lines, sums); }

}  // namespace troupe::kernels::cpu::simd
#endif
