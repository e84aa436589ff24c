#include "kernels/simd/resampling.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/resampling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Writes `vectors` of a result, each with `count` elements.
template <int vectors, class Tag, class T>
HWY_INLINE void add_taps(Tag tag, const T* source, std::int64_t stride, std::span<const Tap> taps,
                         std::size_t count, float* result) {
  constexpr std::size_t lanes = hn::MaxLanes(tag);
  const auto term = [&](const Tap& tap, int vector) HWY_ATTR {
    const hn::Rebind<T, Tag> given;
    const T* const from = source + tap.position * stride + vector * lanes;
    const auto x = count == lanes ? hn::LoadU(given, from) : hn::LoadN(given, from, count);
    if constexpr (hwy::IsSame<T, float>())
      return x;
    else
      return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), x));
  };
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
  hn::Vec<Tag> sums[vectors];
  for (int vector = 0; vector < vectors; ++vector)
    sums[vector] = term(taps[0], vector) * hn::Set(tag, taps[0].weight);
  for (const Tap& tap : taps.subspan(1)) {
    for (int vector = 0; vector < vectors; ++vector)
      sums[vector] = hn::MulAdd(term(tap, vector), hn::Set(tag, tap.weight), sums[vector]);
  }
  for (int vector = 0; vector < vectors; ++vector) {
    count == lanes ? hn::StoreU(sums[vector], tag, result + vector * lanes)
                   : hn::StoreN(sums[vector], tag, result, count);
  }
}

template <class Tag, class T>
void resample_with(Tag tag, const T* source, const Resampling& work) {
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  const std::int64_t length = work.length;
  float* result = work.results;
  for (std::size_t index = 0; index + 1 < work.starts.size(); ++index, result += length) {
    const std::span taps(work.taps + work.starts[index], work.taps + work.starts[index + 1]);
    if (taps.empty()) {
      std::fill_n(result, length, 0.0F);
      continue;
    }
    std::int64_t at = 0;
    for (; at + 4 * lanes <= length; at += 4 * lanes)
      add_taps<4>(tag, source + at, length, taps, lanes, result + at);
    for (; at + lanes <= length; at += lanes)
      add_taps<1>(tag, source + at, length, taps, lanes, result + at);
    if (at < length) add_taps<1>(tag, source + at, length, taps, length - at, result + at);
  }
}

void resample_slices(const Resampling& work) {
  const auto run = [&](const auto* source) HWY_ATTR {
    if (work.length == 1) return resample_with(hn::CappedTag<float, 1>(), source, work);
    if (work.length <= 4) return resample_with(hn::CappedTag<float, 4>(), source, work);
    resample_with(hn::ScalableTag<float>(), source, work);
  };
  work.is_bytes ? run(static_cast<const std::uint8_t*>(work.source))
                : run(static_cast<const float*>(work.source));
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(resample_slices);

void resample(const Resampling& work) { HWY_DYNAMIC_DISPATCH(resample_slices)(work); }

}  // namespace troupe::kernels::cpu::simd
#endif
