#pragma once

#include <cstdint>

namespace troupe::kernels::cpu {

/// One position's angles, as `ops::Rotary` has them without a split.
struct Rotation {
  /// Writes the `length` features of `x`, turned, to `y`, which lies elsewhere.
  void apply(const float* x, std::int64_t length, float* y) const;

  const float* cosines;
  const float* sines;
  std::int64_t pairs;
  bool is_interleaved;
};

}  // namespace troupe::kernels::cpu
