#pragma once

#include <cstdint>

#include "troupe/dtype.hpp"

namespace troupe {

/// How to treat numbers that a narrow float cannot hold. These are the options of ONNX's Cast.
struct Rounding {
  enum class Exponent : std::uint8_t { up, down, nearest };

  /// Whether 8-bit floats clamp what is too large, rather than giving infinity or NaN.
  bool saturate = true;
  /// Which power of two float8_e8m0 picks.
  Exponent exponent = Exponent::up;
};

/// The value of `bits` in a float type of 16 bits or fewer.
double decode_minifloat(DType dtype, std::uint32_t bits);

/// The nearest value in such a type, with ties to even.
std::uint32_t encode_minifloat(DType dtype, double value, Rounding rounding);

}  // namespace troupe
