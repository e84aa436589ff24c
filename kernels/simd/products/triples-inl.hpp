// How weights and activations lie for products in triples. Highway includes this file once for each
// instruction set, hence the toggling guard.

#if defined(TROUPE_SIMD_TRIPLES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_TRIPLES_INL
#undef TROUPE_SIMD_TRIPLES_INL
#else
#define TROUPE_SIMD_TRIPLES_INL
#endif

#include <hwy/highway.h>

#include "kernels/simd/products/triples.hpp"
#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {

/// Columns lie in strips of two vectors. A strip has its factors, and then for each slab the sum of
/// `-w0 w1` and the triples.
inline constexpr std::int64_t strip = 2 * lanes;

/// Three vectors' worth of the depth, or what is left of it. A triple has an element of each third.
struct Chunk {
  Chunk(std::int64_t start, std::int64_t end)
      : top(start), length(std::min(end - start, 3 * lanes)), triples((length + 2) / 3) {}

  std::int64_t start_of(int third) const { return top + third * triples; }
  std::int64_t length_of(int third) const {
    return std::clamp<std::int64_t>(length - third * triples, 0, triples);
  }

  std::int64_t top;
  std::int64_t length;
  std::int64_t triples;
};

/// The greatest power of two that is no larger than `size`, though no subnormal one.
HWY_INLINE Floats power_below(Floats size) {
  return hn::Max(splat(0x1p-126), hn::And(size, hn::Inf(floats)));
}

}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
