// Vector functions between reals and the bytes that stand for them.

#include <limits>

#include "kernels/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/integers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

void reals_to_bytes(std::span<const float> reals, Quantizer quantizer, std::uint8_t* bytes) {
  const Grid grid(quantizer);
  const auto convert = [&]<int vectors>(std::int64_t at, std::int64_t count) HWY_ATTR {
    Tile<1, vectors> steps;
    steps.each([&](Floats& step, int /*row*/, int vector) HWY_ATTR {
      step = floats_at(reals.data() + at + vector * lanes, count) / grid.scale;
    });
    grid.store(steps, bytes + at, count);
  };
  const std::int64_t size = std::ssize(reals);
  std::int64_t at = 0;
  for (; at + 4 * lanes <= size; at += 4 * lanes) convert.operator()<4>(at, lanes);
  for (; at < size; at += lanes) convert.operator()<1>(at, std::min(lanes, size - at));
}

void bytes_to_reals(std::span<const std::uint8_t> bytes, Quantizer quantizer, float* reals) {
  const Grid grid(quantizer);
  const auto convert = [&](std::int64_t at, std::int64_t count) HWY_ATTR {
    store_floats(grid.steps_of(bytes_at(bytes.data() + at, count)) * grid.scale, reals + at, count);
  };
  std::int64_t at = 0;
  for (; at + lanes <= std::ssize(bytes); at += lanes) convert(at, lanes);
  convert(at, std::ssize(bytes) - at);
}

void bytes_to_bytes(std::span<const std::uint8_t> bytes, const std::uint8_t* table,
                    std::uint8_t* results) {
  const hn::ScalableTag<std::uint8_t> tag;
  constexpr std::size_t step = hn::MaxLanes(tag);
  // An instruction looks up 16 entries, so the high nibble chooses among as many results.
  const auto look_up_all = [&](auto codes) HWY_ATTR {
    const auto low = hn::And(codes, hn::Set(tag, 15));
    const auto high = hn::ShiftRight<4>(codes);
    auto found = hn::Zero(tag);
    HWY_UNROLL(16)
    for (std::size_t part = 0; part < 16; ++part) {
      found =
          hn::IfThenElse(high == hn::Set(tag, static_cast<std::uint8_t>(part)),
                         hn::TableLookupBytes(hn::LoadDup128(tag, table + 16 * part), low), found);
    }
    return found;
  };
  std::size_t at = 0;
  for (; at + step <= bytes.size(); at += step)
    hn::StoreU(look_up_all(hn::LoadU(tag, &bytes[at])), tag, results + at);
  for (; at < bytes.size(); ++at) results[at] = table[bytes[at]];
}

std::array<float, 2> range_of_reals(std::span<const float> reals) {
  // By rows: the least, the greatest, and the bits of any NaN. Four chains overlap.
  Tile<3, 4> found;
  found.clear();
  const auto add = [&](Floats x, int chain) HWY_ATTR {
    found.at(0, chain) = hn::Min(found.at(0, chain), x);
    found.at(1, chain) = hn::Max(found.at(1, chain), x);
    found.at(2, chain) = hn::IfThenElse(hn::IsNaN(x), x, found.at(2, chain));
  };
  const std::int64_t size = std::ssize(reals);
  std::int64_t at = 0;
  for (; at + 4 * lanes <= size; at += 4 * lanes) {
    HWY_UNROLL(4)
    for (int chain = 0; chain < 4; ++chain)
      add(hn::LoadU(floats, &reals[at + chain * lanes]), chain);
  }
  // The lanes that the tail leaves over are 0, which belongs to the range anyway.
  for (; at < size; at += lanes) add(floats_at(&reals[at], std::min(lanes, size - at)), 0);
  for (int index = 3; index < 12; ++index) add(found.at(index % 3, index / 3), 0);
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  if (!hn::AllFalse(floats, hn::IsNaN(found.at(2, 0)))) return {nan, nan};
  return {hn::ReduceMin(floats, found.at(0, 0)), hn::ReduceMax(floats, found.at(1, 0))};
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(reals_to_bytes);
HWY_EXPORT(bytes_to_reals);
HWY_EXPORT(bytes_to_bytes);
HWY_EXPORT(range_of_reals);

void quantize(std::span<const float> reals, Quantizer quantizer, std::uint8_t* bytes) {
  HWY_DYNAMIC_DISPATCH(reals_to_bytes)(reals, quantizer, bytes);
}

void dequantize(std::span<const std::uint8_t> bytes, Quantizer quantizer, float* reals) {
  HWY_DYNAMIC_DISPATCH(bytes_to_reals)(bytes, quantizer, reals);
}

void look_up(std::span<const std::uint8_t> bytes, const std::uint8_t* table,
             std::uint8_t* results) {
  HWY_DYNAMIC_DISPATCH(bytes_to_bytes)(bytes, table, results);
}

std::array<float, 2> range_with_zero(std::span<const float> reals) {
  return HWY_DYNAMIC_DISPATCH(range_of_reals)(reals);
}

}  // namespace troupe::kernels::cpu::simd
#endif
