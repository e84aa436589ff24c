#pragma once

// Vector code. Highway compiles each function for several instruction sets, and picks the best one
// that the CPU has when it is first called.

#include <cstdint>

#include "kernels/cpu/row.hpp"

namespace troupe::kernels::cpu::simd {

/// Null if the formula has no vector form for `dtype`.
RowFunction row_function(Formula formula, DType dtype);

/// `target[column * target_stride + row] = source[row * source_stride + column]`
void transpose(const std::uint32_t* source, std::int64_t source_stride, std::uint32_t* target,
               std::int64_t target_stride, std::int64_t rows, std::int64_t columns);

/// `c = a @ b`, for matrices that fit in cache. The rows of `b` and `c` are contiguous.
struct SmallProduct {
  const float* a;
  std::int64_t a_row_stride;
  std::int64_t a_column_stride;
  const float* b;
  std::int64_t b_row_stride;
  float* c;
  std::int64_t c_row_stride;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};
void multiply(const SmallProduct& product);

/// `c = a @ b + bias`, or `c += a @ b + bias`, for a few contiguous rows of `a` and one panel of a
/// packed matrix. Each row of the panel has `width` elements, of which the first `columns` count.
struct PanelProduct {
  static constexpr std::int64_t width = 64;
  static constexpr std::int64_t most_rows = 4;

  const float* a;
  const float* panel;
  /// May be null.
  const float* bias;
  float* c;
  std::int64_t c_row_stride;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  bool accumulates;
};
void multiply_panel(const PanelProduct& product);

/// `row = softmax(scale * row + mask)`. `mask` may be null. With `nan_as_zero`, a row that would be
/// NaN is zeros.
void softmax(float* row, std::int64_t length, float scale, const float* mask, bool nan_as_zero);

}  // namespace troupe::kernels::cpu::simd
