// Vector functions on small matrices.

#include <algorithm>

#include "kernels/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/matrices.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void transpose_4x4(const std::uint32_t* source, std::int64_t source_stride,
                              std::uint32_t* target, std::int64_t target_stride) {
  const hn::FixedTag<std::uint32_t, 4> d;
  const auto row = [&](int index) HWY_ATTR { return hn::LoadU(d, source + index * source_stride); };
  const auto even_low = hn::InterleaveLower(d, row(0), row(2));
  const auto even_high = hn::InterleaveUpper(d, row(0), row(2));
  const auto odd_low = hn::InterleaveLower(d, row(1), row(3));
  const auto odd_high = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, target);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, target + target_stride);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, target + 2 * target_stride);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, target + 3 * target_stride);
}

/// Turns three planes, as of an image, into pixels. Returns how many columns it did.
std::int64_t interleave_3(const std::uint32_t* source, std::int64_t source_stride,
                          std::uint32_t* target, std::int64_t columns) {
  const hn::ScalableTag<std::uint32_t> d;
  std::int64_t column = 0;
  for (; column + lanes <= columns; column += lanes) {
    const std::uint32_t* const first = source + column;
    hn::StoreInterleaved3(hn::LoadU(d, first), hn::LoadU(d, first + source_stride),
                          hn::LoadU(d, first + 2 * source_stride), d, target + 3 * column);
  }
  return column;
}

/// Computes `rows` rows by up to two vectors of columns, with every sum in a register.
template <int rows, bool partial>
HWY_INLINE void multiply_tile(const SmallProduct& p, std::int64_t row, std::int64_t column) {
  const auto left_count = static_cast<std::size_t>(std::min(p.columns - column, lanes));
  const auto right_count =
      static_cast<std::size_t>(std::clamp<std::int64_t>(p.columns - column - lanes, 0, lanes));
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
  Floats left[rows];
  Floats right[rows];
  // NOLINTEND(modernize-avoid-c-arrays)
  for (int r = 0; r < rows; ++r) left[r] = right[r] = hn::Zero(floats);

  const float* a = p.a + row * p.a_row_stride;
  const float* b = p.b + column;
  for (std::int64_t k = 0; k < p.depth; ++k, a += p.a_column_stride, b += p.b_row_stride) {
    const Floats b_left = partial ? hn::LoadN(floats, b, left_count) : hn::LoadU(floats, b);
    const Floats b_right =
        partial ? hn::LoadN(floats, b + lanes, right_count) : hn::LoadU(floats, b + lanes);
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) {
      const Floats factor = hn::Set(floats, a[r * p.a_row_stride]);
      left[r] = hn::MulAdd(factor, b_left, left[r]);
      right[r] = hn::MulAdd(factor, b_right, right[r]);
    }
  }
  HWY_UNROLL(8)
  for (int r = 0; r < rows; ++r) {
    float* const c = p.c + (row + r) * p.c_row_stride + column;
    if constexpr (partial) {
      hn::StoreN(left[r], floats, c, left_count);
      hn::StoreN(right[r], floats, c + lanes, right_count);
    } else {
      hn::StoreU(left[r], floats, c);
      hn::StoreU(right[r], floats, c + lanes);
    }
  }
}

/// Does the rows from `row` on in bands of `rows`, and returns where it had to stop.
template <int rows>
std::int64_t multiply_bands(const SmallProduct p, std::int64_t row) {
  for (; row + rows <= p.rows; row += rows) {
    std::int64_t column = 0;
    for (; column + 2 * lanes <= p.columns; column += 2 * lanes)
      multiply_tile<rows, false>(p, row, column);
    if (column < p.columns) multiply_tile<rows, true>(p, row, column);
  }
  return row;
}

void transpose_matrix(const std::uint32_t* source, std::int64_t source_stride,
                      std::uint32_t* target, std::int64_t target_stride, std::int64_t rows,
                      std::int64_t columns) {
  const auto copy_singly = [&](std::int64_t first_row, std::int64_t last_row, std::int64_t column) {
    for (; column < columns; ++column) {
      for (std::int64_t row = first_row; row < last_row; ++row) {
        target[column * target_stride + row] = source[row * source_stride + column];
      }
    }
  };
  if (rows == 3 && target_stride == 3) {
    copy_singly(0, rows, interleave_3(source, source_stride, target, columns));
    return;
  }
  // A band is a cache line of the target wide.
  constexpr std::int64_t band = 16;
  const std::int64_t whole_rows = rows / 4 * 4;
  const std::int64_t whole_columns = columns / 4 * 4;
  for (std::int64_t top = 0; top < whole_rows; top += band) {
    for (std::int64_t column = 0; column < whole_columns; column += 4) {
      for (std::int64_t row = top; row < std::min(top + band, whole_rows); row += 4) {
        transpose_4x4(source + row * source_stride + column, source_stride,
                      target + column * target_stride + row, target_stride);
      }
    }
  }
  copy_singly(0, whole_rows, whole_columns);
  if (whole_rows < rows) copy_singly(whole_rows, rows, 0);
}

void multiply_matrices(const SmallProduct& product) {
  // As many sums as there are registers to spare: AVX-512 has 32, and the others 16.
  constexpr int band = lanes == 16 ? 8 : 6;
  multiply_bands<1>(product, multiply_bands<4>(product, multiply_bands<band>(product, 0)));
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(transpose_matrix);
HWY_EXPORT(multiply_matrices);

void transpose(const std::uint32_t* source, std::int64_t source_stride, std::uint32_t* target,
               std::int64_t target_stride, std::int64_t rows, std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_matrix)(source, source_stride, target, target_stride, rows,
                                         columns);
}

void multiply(const SmallProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_matrices)(product); }

}  // namespace troupe::kernels::cpu::simd
#endif
