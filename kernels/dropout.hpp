#pragma once

#include <cmath>
#include <cstdint>

#include "support/fail.hpp"

namespace troupe::kernels {

/// Element `i` of a DropoutMask draws the high 32 bits of `scrambled(scrambled(key) + i * stride)`.
struct DropoutRule {
  static constexpr std::uint64_t stride = 0x9E3779B97F4A7C15;

  explicit DropoutRule(double ratio) : factor(1 / (1 - ratio)) {
    require(ratio >= 0 && ratio < 1, "ratio is {}, but must be at least 0 and below 1", ratio);
    least_kept = std::llround(ratio * 0x1p32);
  }

  double factor;
  std::int64_t least_kept;
};

}  // namespace troupe::kernels
