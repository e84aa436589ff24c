#pragma once

#include <cmath>
#include <type_traits>

namespace troupe::kernels::cpu {

/// Orders numbers with NaN above all others, as NumPy does.
template <class T>
bool exceeds(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(b);
  }
  return a > b;
}

}  // namespace troupe::kernels::cpu
