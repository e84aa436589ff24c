// Vectors of bytes and of their sums. Highway includes this file once for each instruction set,
// hence the toggling guard.

#if defined(TROUPE_SIMD_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_INTEGERS_INL
#undef TROUPE_SIMD_INTEGERS_INL
#else
#define TROUPE_SIMD_INTEGERS_INL
#endif

#include <hwy/highway.h>

#include "kernels/simd/simd.hpp"
#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {

using IntegerTag = hn::RebindToSigned<FloatTag>;
using Integers = hn::Vec<IntegerTag>;
inline constexpr IntegerTag integers;
inline constexpr hn::Repartition<std::int16_t, FloatTag> shorts;
/// One for each lane of floats.
inline constexpr hn::Rebind<std::uint8_t, FloatTag> lane_bytes;

/// In every lane.
HWY_INLINE Integers word_at(const float* word) {
  return hn::BitCast(integers, hn::Set(floats, *word));
}

HWY_INLINE Integers words_at(const float* aligned) {
  return hn::BitCast(integers, hn::Load(floats, aligned));
}

HWY_INLINE Integers bytes_at(const std::uint8_t* from, std::int64_t count) {
  return hn::PromoteTo(
      integers, count == lanes ? hn::LoadU(lane_bytes, from) : hn::LoadN(lane_bytes, from, count));
}

/// Adds four products of unsigned by signed bytes to each lane of `sums`, which holds integers. The
/// CPU must have VNNI.
HWY_INLINE Floats add_byte_products([[maybe_unused]] Integers bytes,
                                    [[maybe_unused]] Integers signed_bytes, Floats sums) {
  auto raw = sums.raw;
  // Highway has this only in a later target, which would add a third to the time of a build.
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(bytes.raw), "v"(signed_bytes.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(bytes.raw), "x"(signed_bytes.raw));
#endif
  return {raw};
}

/// The same products, added in pairs that saturate at 16 bits.
HWY_INLINE auto paired_byte_products(Integers bytes, Integers signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(
      shorts, hn::BitCast(hn::Repartition<std::uint8_t, FloatTag>(), bytes),
      hn::BitCast(hn::Repartition<std::int8_t, FloatTag>(), signed_bytes));
}

/// A `Quantizer` on vectors. A step is a byte less the zero point.
class Grid {
 public:
  HWY_INLINE explicit Grid(Quantizer quantizer)
      : scale(hn::Set(floats, quantizer.scale)),
        least_(hn::Set(floats, -quantizer.zero)),
        most_(hn::Set(floats, 255 - quantizer.zero)),
        zero_(hn::Set(integers, static_cast<std::int32_t>(quantizer.zero))) {}

  /// NaN becomes the least.
  HWY_INLINE Floats saturated(Floats steps) const {
#if HWY_ARCH_X86
    return hn::Min(hn::Max(steps, least_), most_);
#else
    return hn::Min(hn::IfThenElse(steps > least_, steps, least_), most_);
#endif
  }
  HWY_INLINE Floats steps_of(Integers codes) const { return hn::ConvertTo(floats, codes - zero_); }

  /// Rounds steps to bytes. Each vector has `count`, which is all of its lanes if there are
  /// several.
  template <int vectors>
  HWY_INLINE void store(Tile<1, vectors>& steps, std::uint8_t* to, std::int64_t count) const {
    if constexpr (vectors == 4) {
      const hn::Repartition<std::uint8_t, FloatTag> bytes;
      const auto low =
          hn::OrderedDemote2To(shorts, codes_of(steps.at(0, 0)), codes_of(steps.at(0, 1)));
      const auto high =
          hn::OrderedDemote2To(shorts, codes_of(steps.at(0, 2)), codes_of(steps.at(0, 3)));
      hn::StoreU(hn::OrderedDemote2To(bytes, low, high), bytes, to);
    } else {
      for (int vector = 0; vector < vectors; ++vector, to += lanes) {
        const auto bytes = hn::DemoteTo(lane_bytes, codes_of(steps.at(0, vector)));
        count == lanes ? hn::StoreU(bytes, lane_bytes, to)
                       : hn::StoreN(bytes, lane_bytes, to, count);
      }
    }
  }

  Floats scale;

 private:
  HWY_INLINE Integers codes_of(Floats steps) const {
    return hn::NearestIntInRange(integers, saturated(steps)) + zero_;
  }

  Floats least_;
  Floats most_;
  Integers zero_;
};

}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
