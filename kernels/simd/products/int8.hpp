#pragma once

// The products of quantised networks: unsigned bytes by signed ones, summed exactly. Rows and
// panels are those of "kernels/simd/panels.hpp", with a word of neighbours in depth for
// each float.

#include <optional>

#include "kernels/simd/panels.hpp"
#include "kernels/simd/simd.hpp"

namespace troupe::kernels::cpu::simd {

/// What a word holds, and how two are multiplied.
enum class Int8Form : std::uint8_t {
  /// Four bytes, by VNNI.
  quads,
  /// Four bytes, whose products are added in pairs of 16 bits. No weight may be beyond 64.
  narrow_quads,
  /// Two bytes, each widened to 16 bits.
  shorts,
};

/// What becomes of the sums, in this order.
struct Int8Finish {
  /// The same, for the sums from this row and column on.
  Int8Finish from(std::int64_t row, std::int64_t left) const {
    Int8Finish rest = *this;
    rest.column += left;
    rest.offset += row * stride + left;
    return rest;
  }

  /// `(sum + start) * scale + bias`. Each has an element for every column, and a panel to spare.
  const std::int32_t* starts;
  const float* scales;
  const float* biases;
  /// If it is set, those are steps of this quantiser. They are rounded and saturated, become reals,
  /// and get another bias.
  std::optional<Quantizer> rounding{};
  const float* late_biases = nullptr;
  /// Null, or bytes. The residual of `reals` is used otherwise.
  const std::uint8_t* residual = nullptr;
  Quantizer residual_quantizer{};
  /// Its activation, and unless there are `bytes`, its destination.
  Finish reals{};
  std::uint8_t* bytes = nullptr;
  Quantizer quantizer{};

  /// From row to row, of the destination and of the residual.
  std::int64_t stride = 0;
  /// The first sum's column, and its place in the destination.
  std::int64_t column = 0;
  std::int64_t offset = 0;
};

/// `rows @ matrix`
void multiply_int8(Int8Form form, const Rows& rows, const float* panels, std::int64_t columns,
                   const Int8Finish& finish);

/// As `weigh_segments`, for segments of so many bytes. Each weight has a word to itself.
void weigh_int8(Int8Form form, const Rows& rows, const float* panels, std::int64_t channels,
                const Int8Finish& finish);

}  // namespace troupe::kernels::cpu::simd
