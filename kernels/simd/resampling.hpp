#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace troupe::kernels::cpu::simd {

struct Tap {
  std::int64_t position;
  float weight;
};

/// Each slice of the result is a weighted sum of some slices of the source, or zeros if of none.
struct Resampling {
  /// Floats, or unsigned bytes.
  const void* source;
  bool is_bytes;
  /// Elements in a slice.
  std::int64_t length;
  const Tap* taps;
  /// Where each result's taps start, and then where the last one's end.
  std::span<const std::size_t> starts;
  float* results;
};
void resample(const Resampling& work);

}  // namespace troupe::kernels::cpu::simd
