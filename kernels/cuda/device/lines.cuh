#pragma once

#include "kernels/cuda/device/numbers.cuh"

namespace troupe::kernels::cuda::device {

/// Samples along one axis of a tensor, whose ends go on for ever.
template <class T>
struct Line {
  Wide<T> at(double position) const {
    const Int index = static_cast<Int>(position);
    return widen(first[(index < 0 ? 0 : index < length ? index : length - 1) * stride]);
  }

  /// A tap of no weight adds nothing, even if it is infinite.
  Wide<T> weighted(double position, double weight) const {
    return weight == 0 ? 0 : static_cast<Wide<T>>(weight) * at(position);
  }

  Wide<T> linear(double x) const {
    const double left = floor(x);
    return weighted(left, 1 - (x - left)) + weighted(left + 1, x - left);
  }

  Wide<T> cubic(double x, double a) const {
    Wide<T> sum = 0;
    for (int tap = -1; tap <= 2; ++tap) {
      const double position = floor(x) + tap;
      const double d = fabs(position - x);
      sum += weighted(
          position, d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4));
    }
    return sum;
  }

  const T* first;
  Int stride;
  Int length;
};

}  // namespace troupe::kernels::cuda::device
