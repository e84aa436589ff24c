#pragma once

// Vector code. Highway compiles each function for several instruction sets, and picks the best one
// that the CPU has when it is first called.

#include <cstdint>
#include <span>

#include "graph/ops/layers/update_rule.hpp"
#include "kernels/simd/formula.hpp"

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

/// How bytes stand for reals: `real = (byte - zero) * scale`.
struct Quantizer {
  float scale;
  float zero;
};
void quantize(std::span<const float> reals, Quantizer quantizer, std::uint8_t* bytes);
void dequantize(std::span<const std::uint8_t> bytes, Quantizer quantizer, float* reals);
/// `table` has 256 entries.
void look_up(std::span<const std::uint8_t> bytes, const std::uint8_t* table, std::uint8_t* results);
/// The least and the greatest of `reals` and 0. Both are NaN if any of those is.
std::array<float, 2> range_with_zero(std::span<const float> reals);

// The rest take float32 or float64.

/// The elements from `first` up to `last` of a gradient, and of the weight and the states. A state
/// that the rule lacks is null. A new value may lie where its old one or the gradient does.
struct UpdateRow {
  const void* gradient;
  std::array<const void*, 3> old{};
  std::array<void*, 3> fresh{};
  std::int64_t first = 0;
  std::int64_t last = 0;
};
void update(DType dtype, const ir::UpdateRule& rule, const UpdateRow& row);

/// Sets `out` to the sum of `count` rows of `table`, each times its factor unless those are null.
struct RowSum {
  void* out;
  const void* table;
  std::int64_t length;
  const std::int64_t* rows;
  const void* factors;
  std::int64_t count;
};
void add_rows(DType dtype, const RowSum& sum);

/// One sample of a MaxPool, with its channels last. Window `w` covers the pixels whose offsets are
/// listed from `starts[w]` up to `starts[w + 1]`.
struct PooledSample {
  const void* x;
  const void* dy;
  void* dx;
  std::int64_t channels;
  std::span<const std::int64_t> starts;
  const std::int64_t* pixels;
};
/// Adds each window's gradient to `dx`, where its first maximum is.
void reward_maxima(DType dtype, const PooledSample& sample);

}  // namespace troupe::kernels::cpu::simd
