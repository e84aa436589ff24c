// Scales the weights of products in triples, and lays them out.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "kernels/simd/products/triples.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/triple_packing.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/products/triples-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// One number for each column of a panel.
using Columns = Tile<1, panel_vectors>;

/// Calls `visit(number, weights, vector)` for each vector of a plain panel.
template <class Visit>
HWY_INLINE void each_vector(Columns& numbers, const float* plain, std::int64_t depth,
                            const Visit& visit) {
  for (std::int64_t row = 0; row < depth; ++row) {
    numbers.each([&](Floats& number, int /*row*/, int vector) HWY_ATTR {
      visit(number, hn::Load(floats, plain + row * panel + vector * lanes), vector);
    });
  }
}

HWY_INLINE Columns peaks_of(const float* plain, std::int64_t depth) {
  Columns peaks;
  peaks.clear();
  each_vector(peaks, plain, depth, [](Floats& peak, Floats weights, int /*vector*/) HWY_ATTR {
    peak = hn::Max(peak, hn::Abs(weights));
  });
  return peaks;
}

HWY_INLINE Floats inverse_power_below(Floats size) { return splat(1) / power_below(size); }

void take_row_sizes(const float* plain, std::int64_t depth, float* sizes) {
  Columns units = peaks_of(plain, depth);
  units.each([](Floats& unit, int /*row*/, int /*vector*/)
                 HWY_ATTR { unit = inverse_power_below(unit); });
  for (std::int64_t row = 0; row < depth; ++row) {
    // The bits of a float are nearly its logarithm.
    const hn::RebindToSigned<FloatTag> bits;
    Floats logarithms = hn::Zero(floats);
    std::size_t count = 0;
    each_vector(
        units, plain + row * panel, 1, [&](Floats& unit, Floats weights, int /*vector*/) HWY_ATTR {
          const Floats size = hn::Abs(weights) * unit;
          const auto counts = hn::And(size > hn::Zero(floats), size < splat(2));
          logarithms += hn::IfThenElseZero(counts, hn::ConvertTo(floats, hn::BitCast(bits, size)));
          count += hn::CountTrue(floats, counts);
        });
    if (count == 0) continue;
    const float mean = hn::ReduceSum(floats, logarithms) / static_cast<float>(count);
    const auto size = std::bit_cast<float>(static_cast<std::int32_t>(mean));
    sizes[row] = sizes[row] == 0 ? size : std::sqrt(sizes[row]) * std::sqrt(size);
  }
}

void turn_sizes_into_factors(std::int64_t depth, float* sizes) {
  // Rounding around the median gives one factor to all the rows that are about its size.
  std::vector<float> sorted(sizes, sizes + depth);
  std::ranges::nth_element(sorted, sorted.begin() + depth / 2);
  const float unit = std::numbers::sqrt2_v<float> / std::max(sorted[depth / 2], 0x1p-100F);
  const Floats largest = power_below(splat(std::ranges::max(sorted) * unit));
  for (float& size : std::span(sizes, depth))
    size = hn::GetLane(power_below(splat(size * unit) / largest));
  // With every other `x1` negated, the terms `x0 x1` cancel, even where no activation is negative.
  for (std::int64_t top = 0; top < depth; top += 3 * lanes) {
    const Chunk chunk(top, depth);
    for (std::int64_t at = 1; at < chunk.length_of(1); at += 2) sizes[chunk.start_of(1) + at] *= -1;
  }
}

/// Calls `visit(place, row)` for each row of a strip after its factors. `row` is that of the
/// matrix, or one of these.
constexpr std::int64_t own_term = -1;
constexpr std::int64_t filler = -2;
template <class Visit>
HWY_INLINE void each_place(const TriplePanels& matrix, const Visit& visit) {
  const std::int64_t slab_depth = matrix.slab_depth();
  std::int64_t place = 1;
  for (std::int64_t top = 0; top < matrix.depth; top += 3 * lanes) {
    if (top % slab_depth == 0) visit(place++, own_term);
    const Chunk chunk(top, matrix.depth);
    for (std::int64_t triple = 0; triple < chunk.triples; ++triple) {
      for (int third = 0; third < 3; ++third)
        visit(place++, triple < chunk.length_of(third) ? chunk.start_of(third) + triple : filler);
    }
  }
}

/// Packs one vector of columns, which `coarse` and then `fine` bring to a mean square near 1.
/// Returns how many of each one's weights are far below that.
HWY_INLINE Floats pack_vector(const TriplePanels& matrix, const float* plain, Floats coarse,
                              Floats fine, float* words) {
  Floats tiny = hn::Zero(floats);
  Floats term = hn::Zero(floats);
  Floats lost = hn::Zero(floats);
  Floats first = hn::Zero(floats);
  float* term_place = nullptr;
  int third = 0;
  each_place(matrix, [&](std::int64_t place, std::int64_t row) HWY_ATTR {
    if (row == own_term) {
      term_place = words + place * strip;
      term = lost = hn::Zero(floats);
      return;
    }
    Floats weights = hn::Zero(floats);
    if (row != filler) {
      weights = hn::Load(floats, plain + row * panel) * coarse * fine;
      tiny += hn::IfThenElseZero(hn::Abs(weights) < splat(1.0 / 256), splat(1));
    }
    hn::Store(weights, floats, words + place * strip);
    if (third == 0) first = weights;
    if (third == 1) {
      // Kahan's summation, since this error would be in every row's result.
      const Floats addend = hn::NegMulAdd(first, weights, lost);
      const Floats sum = term + addend;
      lost = addend - (sum - term);
      term = sum;
    }
    if (third == 2) hn::Store(term, floats, term_place);
    third = third == 2 ? 0 : third + 1;
  });
  return tiny;
}

bool pack_panel(const TriplePanels& matrix, float* plain, float* words) {
  const std::int64_t depth = matrix.depth;
  for (std::int64_t row = 0; row < depth; ++row) {
    const Floats unit = hn::Set(floats, 1 / matrix.row_factors[row]);
    for (float* at = plain + row * panel; at < plain + (row + 1) * panel; at += lanes)
      hn::Store(hn::Load(floats, at) * unit, floats, at);
  }
  // Squares are taken near 1, where they neither overflow nor vanish.
  Columns units = peaks_of(plain, depth);
  units.each([](Floats& unit, int /*row*/, int /*vector*/)
                 HWY_ATTR { unit = inverse_power_below(unit); });
  Columns squares;
  squares.clear();
  each_vector(squares, plain, depth, [&](Floats& sum, Floats weights, int vector) HWY_ATTR {
    sum = hn::MulAdd(weights * units.at(0, vector), weights * units.at(0, vector), sum);
  });
  const Floats count = splat(static_cast<double>(depth));
  bool are_even = true;
  squares.each([&](Floats& sum, int /*row*/, int vector) HWY_ATTR {
    const Floats coarse = units.at(0, vector);
    const Floats size = power_below(hn::Sqrt(splat(2) * sum / count));
    float* const to = words + vector / 2 * strip * matrix.column_words() + vector % 2 * lanes;
    const auto is_zero = sum == hn::Zero(floats);
    const Floats factor = hn::IfThenZeroElse(is_zero, size / coarse);
    hn::Store(factor, floats, to);
    const Floats tiny = pack_vector(matrix, plain + vector * lanes, coarse, splat(1) / size, to);
    const auto is_even = hn::And(hn::IsFinite(sum), tiny * splat(3) <= count);
    are_even &= hn::AllTrue(floats, hn::Or(is_zero, hn::And(is_even, factor > hn::Zero(floats))));
  });
  return are_even;
}

void unpack_column(const TriplePanels& matrix, std::int64_t column, float* weights) {
  const float* const words =
      matrix.words + column / strip * strip * matrix.column_words() + column % strip;
  each_place(matrix, [&](std::int64_t place, std::int64_t row) {
    if (row >= 0) weights[row] = words[place * strip] * words[0] * matrix.row_factors[row];
  });
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(take_row_sizes);
HWY_EXPORT(turn_sizes_into_factors);
HWY_EXPORT(pack_panel);
HWY_EXPORT(unpack_column);

void measure_rows(const float* panel, std::int64_t depth, float* sizes) {
  HWY_DYNAMIC_DISPATCH(take_row_sizes)(panel, depth, sizes);
}

void choose_row_factors(std::int64_t depth, float* sizes) {
  HWY_DYNAMIC_DISPATCH(turn_sizes_into_factors)(depth, sizes);
}

bool pack_triples(const TriplePanels& matrix, float* panel, float* words) {
  return HWY_DYNAMIC_DISPATCH(pack_panel)(matrix, panel, words);
}

void unpack_triples(const TriplePanels& matrix, std::int64_t column, float* weights) {
  HWY_DYNAMIC_DISPATCH(unpack_column)(matrix, column, weights);
}

}  // namespace troupe::kernels::cpu::simd
#endif
