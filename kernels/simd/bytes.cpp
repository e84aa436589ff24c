// Vector functions between reals and the bytes that stand for them.

#include <limits>

#include "kernels/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Reals = hn::ScalableTag<float>;
using Bytes = hn::Rebind<std::uint8_t, Reals>;

void reals_to_bytes(std::span<const float> reals, Quantizer quantizer, std::uint8_t* bytes) {
  const Reals d;
  const auto convert = [&](auto x) HWY_ATTR {
    const auto steps = hn::Round(x / hn::Set(d, quantizer.scale)) + hn::Set(d, quantizer.zero);
    const auto bounded =
        hn::Min(hn::IfThenElseZero(steps > hn::Zero(d), steps), hn::Set(d, 255.0F));
    return hn::DemoteTo(Bytes(), hn::ConvertInRangeTo(hn::RebindToSigned<Reals>(), bounded));
  };
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= reals.size(); at += hn::Lanes(d)) {
    hn::StoreU(convert(hn::LoadU(d, reals.data() + at)), Bytes(), bytes + at);
  }
  const std::size_t rest = reals.size() - at;
  hn::StoreN(convert(hn::LoadN(d, reals.data() + at, rest)), Bytes(), bytes + at, rest);
}

void bytes_to_reals(std::span<const std::uint8_t> bytes, Quantizer quantizer, float* reals) {
  const Reals d;
  const auto convert = [&](auto codes) HWY_ATTR {
    const auto steps = hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<Reals>(), codes));
    return (steps - hn::Set(d, quantizer.zero)) * hn::Set(d, quantizer.scale);
  };
  std::size_t at = 0;
  for (; at + hn::Lanes(d) <= bytes.size(); at += hn::Lanes(d)) {
    hn::StoreU(convert(hn::LoadU(Bytes(), bytes.data() + at)), d, reals + at);
  }
  const std::size_t rest = bytes.size() - at;
  hn::StoreN(convert(hn::LoadN(Bytes(), bytes.data() + at, rest)), d, reals + at, rest);
}

std::array<float, 2> range_of_reals(std::span<const float> reals) {
  const Reals d;
  const std::size_t whole = reals.size() / hn::Lanes(d) * hn::Lanes(d);
  // The lanes that the tail leaves over are 0, which belongs to the range anyway.
  const auto tail = hn::LoadN(d, reals.data() + whole, reals.size() - whole);
  auto least = hn::Min(tail, hn::Zero(d));
  auto most = hn::Max(tail, hn::Zero(d));
  auto is_nan = hn::IsNaN(tail);
  for (std::size_t at = 0; at < whole; at += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, reals.data() + at);
    least = hn::Min(least, x);
    most = hn::Max(most, x);
    is_nan = hn::Or(is_nan, hn::IsNaN(x));
  }
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  if (!hn::AllFalse(d, is_nan)) return {nan, nan};
  return {hn::ReduceMin(d, least), hn::ReduceMax(d, most)};
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(reals_to_bytes);
HWY_EXPORT(bytes_to_reals);
HWY_EXPORT(range_of_reals);

void quantize(std::span<const float> reals, Quantizer quantizer, std::uint8_t* bytes) {
  HWY_DYNAMIC_DISPATCH(reals_to_bytes)(reals, quantizer, bytes);
}

void dequantize(std::span<const std::uint8_t> bytes, Quantizer quantizer, float* reals) {
  HWY_DYNAMIC_DISPATCH(bytes_to_reals)(bytes, quantizer, reals);
}

std::array<float, 2> range_with_zero(std::span<const float> reals) {
  return HWY_DYNAMIC_DISPATCH(range_of_reals)(reals);
}

}  // namespace troupe::kernels::cpu::simd
#endif
