#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "messaging/tensor/minifloat.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// `static_cast`, except that a float which an integer cannot hold is clamped, and NaN gives 0.
template <class To, class From>
To convert_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
}

/// Converts the elements numbered `first` up to `last` in memory, as ONNX's Cast does. Both
/// tensors are dense and laid out alike. For a packed target, `first` is a multiple of 4.
void convert(const Tensor& source, const Tensor& target, std::int64_t first, std::int64_t last,
             Rounding rounding = {});

/// The elements of any numeric tensor, in row-major order.
std::vector<std::int64_t> to_integers(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);

}  // namespace troupe
