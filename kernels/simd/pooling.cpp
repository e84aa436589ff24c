#include "kernels/simd/pooling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Floats are compared by their bits, which works for either width and keeps NaN. As signed
/// integers, positive floats are in order and negative ones in reverse order.
template <class Bits, bool is_short>
HWY_INLINE void find_in_vector(const Rows& rows, std::int64_t row, std::int64_t at, float* y) {
  const hn::Repartition<Bits, FloatTag> bits;
  const hn::RebindToUnsigned<decltype(bits)> naturals;
  const auto count = static_cast<std::size_t>(rows.segment_length - at);
  const auto load = [&](std::int64_t segment) HWY_ATTR {
    return hn::BitCast(
        bits, load_part<is_short>(rows.starts[segment * rows.count + row] + at, true, count));
  };
  auto greatest = load(0);
  auto least = greatest;
  auto most_negative = hn::BitCast(naturals, greatest);
  for (std::int64_t segment = 1; segment < rows.segments; ++segment) {
    const auto x = load(segment);
    greatest = hn::Max(greatest, x);
    least = hn::Min(least, x);
    most_negative = hn::Max(most_negative, hn::BitCast(naturals, x));
  }
  const auto minus_infinity = hn::Set(naturals, 0xFF800000U >> (32 - 8 * sizeof(Bits)));
  const auto number = hn::BitCast(naturals, hn::IfNegativeThenElse(greatest, least, greatest));
  const Floats result =
      hn::BitCast(floats, hn::IfThenElse(most_negative > minus_infinity, most_negative, number));
  is_short ? hn::StoreN(result, floats, y + at, count) : hn::StoreU(result, floats, y + at);
}

template <class Bits>
void find_in_rows(const Rows rows, float* y) {
  for (std::int64_t row = 0; row < rows.count; ++row, y += rows.segment_length) {
    std::int64_t at = 0;
    for (; at + lanes <= rows.segment_length; at += lanes)
      find_in_vector<Bits, false>(rows, row, at, y);
    if (at < rows.segment_length) find_in_vector<Bits, true>(rows, row, at, y);
  }
}

void maxima_of_rows(const Rows& rows, float* y) {
  rows.is_paired ? find_in_rows<std::int16_t>(rows, y) : find_in_rows<std::int32_t>(rows, y);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(maxima_of_rows);

void find_maxima(const Rows& rows, float* y) { HWY_DYNAMIC_DISPATCH(maxima_of_rows)(rows, y); }

}  // namespace troupe::kernels::cpu::simd
#endif
