#pragma once

// Products whose left-hand rows lie anywhere. A row is a list of segments, so the window of a
// convolution is a row without being copied.

#include <cstdint>
#include <limits>

#include "kernels/simd/formula.hpp"

namespace troupe::kernels::cpu::simd {

/// How many floats a vector holds.
std::int64_t vector_width();
/// How many columns of a packed matrix lie side by side. It is a few vectors.
std::int64_t panel_width();
inline constexpr std::int64_t widest_panel = 64;
/// Rows are computed this many at a time.
inline constexpr std::int64_t band = 6;
/// The most floats of one panel that are multiplied in one pass.
inline constexpr std::int64_t slab_floats = 32 << 10;

struct Rows {
  /// As [segment, row].
  const float* const* starts;
  std::int64_t count;
  std::int64_t segments;
  std::int64_t segment_length;
  /// It is added to every start.
  std::int64_t offset = 0;
  /// Whether each float, here and in the matrix, stands for two bfloat16 that are neighbours in
  /// depth.
  bool is_paired = false;
};

/// `y = function(clip(sums + bias + residual))`, for sums that are still in registers.
struct Finish {
  /// The same, for the sums from this row and column on.
  Finish from(std::int64_t row, std::int64_t column) const {
    Finish rest = *this;
    if (bias != nullptr) rest.bias += column;
    if (narrow_y != nullptr) rest.narrow_y += row * stride + column;
    if (narrow_residual != nullptr) rest.narrow_residual += row * stride + column;
    if (ys != nullptr) {
      rest.ys += row;
      if (residuals != nullptr) rest.residuals += row;
      rest.left += column;
      return rest;
    }
    if (y != nullptr) rest.y += row * stride + column;
    if (residual != nullptr) rest.residual += row * stride + column;
    return rest;
  }

  /// For the sums of a later part of the depth.
  Finish adding_to_y() const {
    Finish rest = *this;
    rest.bias = nullptr;
    rest.residual = y;
    rest.residuals = ys;
    rest.narrow_residual = nullptr;
    return rest;
  }

  float* y_of(std::int64_t row) const { return ys != nullptr ? ys[row] + left : y + row * stride; }
  bool has_residual() const { return residual != nullptr || residuals != nullptr; }
  const float* residual_of(std::int64_t row) const {
    return residuals != nullptr ? residuals[row] + left : residual + row * stride;
  }

  float* y = nullptr;
  /// From row to row, of `y` and of the residual.
  std::int64_t stride = 0;
  /// Either may be null, and the residual may be `y`.
  const float* bias = nullptr;
  const float* residual = nullptr;
  /// Whether the rows and the result are too large to be in cache. They are then fetched ahead,
  /// which would otherwise cost a few per cent.
  bool streams = false;
  bool clips = false;
  float least = -std::numeric_limits<float>::infinity();
  float most = std::numeric_limits<float>::infinity();
  /// May be null.
  RowFunction function = nullptr;
  RowParameters parameters{};
  /// For rows that lie anywhere, these take the place of `y`, `residual` and `stride`. Each row
  /// then starts `left` floats after its pointer. Only products with panels take them.
  float* const* ys = nullptr;
  const float* const* residuals = nullptr;
  std::int64_t left = 0;
  /// Each is bfloat16, and takes the place of `y` or of `residual`. Only products of pairs and
  /// depthwise convolutions take them, and only on a CPU that multiplies pairs.
  std::uint16_t* narrow_y = nullptr;
  const std::uint16_t* narrow_residual = nullptr;
};

/// Packs a matrix whose rows are contiguous. What the last panel has beyond it stays as it is.
void copy_to_panels(const float* matrix, std::int64_t row_stride, std::int64_t depth,
                    std::int64_t columns, float* panels);

/// Rounds each row to bfloat16, as one segment of pairs. The last pair may end in a zero. `stride`
/// counts pairs, and leaves room for a vector after a row.
void pair_up(const Rows& rows, float* pairs, std::int64_t stride);
/// The same for the columns of a panel, which is aligned. `pairs` may be `panel`.
void pair_up_panel(const float* panel, std::int64_t depth, float* pairs);

/// `rows @ matrix`, for a matrix that lies as [panel, depth, column], aligned and filled up with
/// zeros. Each sum is taken in one order, whichever other rows and columns are in the call.
void multiply_panels(const Rows& rows, const float* panels, std::int64_t columns,
                     const Finish& finish);

/// For each row, the sum of its segments, each times its own weights, element by element. Those lie
/// as a matrix with a row for each segment, packed likewise, though they need not be aligned.
void weigh_segments(const Rows& rows, const float* panels, const Finish& finish);

}  // namespace troupe::kernels::cpu::simd
