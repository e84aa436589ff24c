#pragma once

// Depthwise convolution with the usual small windows. Neighbouring windows overlap, so a pixel is
// read once for all of them.

#include <span>

#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu::simd {

/// How windows slide along a line of pixels.
struct Sliding {
  /// Whether there is a kernel for it.
  bool is_tuned() const {
    return (taps == 3 || taps == 5 || taps == 7) && (stride == 1 || (stride == 2 && dilation == 1));
  }

  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
};

inline constexpr std::int64_t most_depthwise_lines = 7;

struct DepthwiseLine {
  /// One for each row of the window. A null one lies in the padding.
  std::span<const float* const> lines;
  std::int64_t channels;
  /// A pixel of zeros.
  const float* zeros;
  /// As for `weigh_segments`, which takes each sum in the same order.
  const float* weights;
  /// Whether the lines hold bfloat16.
  bool is_narrow;
};

/// Computes the pixels from `first` up to `last`. `finish` is for the first, and has no residual.
void slide_depthwise(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                     std::int64_t last, const Finish& finish);

}  // namespace troupe::kernels::cpu::simd
