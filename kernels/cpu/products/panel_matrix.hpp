#pragma once

// Matrices in the form that our own products read, and how such a product is spread over threads.

#include "kernels/cpu/matrix.hpp"
#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu {

/// How many floats a matrix takes in panels.
std::int64_t packed_size(std::int64_t depth, std::int64_t columns);
/// `panels` must be aligned as a tensor is.
void pack_panels(const Matrix& matrix, std::int64_t depth, std::int64_t columns, float* panels);

/// `stack`, or a copy if the elements of its rows do not lie side by side.
Tensor with_contiguous_rows(const Context& context, const Tensor& stack);

/// The most rows that meet the weights in one pass. With more, they would not stay in cache.
inline constexpr std::int64_t most_block_rows = 24 * simd::band;

/// `a @ panels` on the calling thread, for any number of rows. Each of those is contiguous.
void multiply_rows(const Matrix& a, std::int64_t rows, std::int64_t depth, const float* panels,
                   std::int64_t columns, const simd::Finish& finish, bool is_paired = false);

/// The result of a product. Its columns come in strips that no two threads share.
struct Extents {
  std::int64_t rows;
  std::int64_t strips;
  std::int64_t strip_width;
  std::int64_t depth;
};

/// Gives each thread that is worth waking some rows and some strips, so that it reads the least.
void share_out(const Context& context, const Extents& extents,
               FunctionRef<void(Interval rows, Interval strips)> compute);

/// `a @ b` for two stacks of matrices that broadcast, packing `b` as it goes. `c` is contiguous.
void multiply_stacks(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c);

/// Whether the context asks for bfloat16, and this CPU multiplies pairs of those in one
/// instruction.
bool wants_pairs(const Context& context);

/// Constant float32 weights, packed once for any number of rows.
class PanelMatrix {
 public:
  /// From [depth, columns], or from a stack of those with one for each group. None is empty. With
  /// `pairs`, for which the depth must be even, both sides of its products are rounded to bfloat16.
  PanelMatrix(const Context& context, Tensor matrices, bool pairs = false);

  bool is_paired() const { return is_paired_; }
  /// In pairs, if it has those.
  std::int64_t depth() const { return depth_; }
  std::int64_t columns() const { return columns_; }
  /// The panels of a group from this column on, which is the first of a panel.
  const float* panels(std::int64_t group = 0, std::int64_t column = 0) const {
    return reinterpret_cast<const float*>(packed_->data()) + group * group_size_ + column * depth_;
  }
  /// The elements of a dense tensor, in the form that these panels meet.
  Tensor operand(const Context& context, const Tensor& x) const;

  /// `x @ matrix`, for contiguous `x`, on the device's threads.
  void multiply(const Context& context, const Tensor& x, const simd::Finish& finish) const;

 private:
  bool is_paired_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t group_size_;
  BufferRef packed_;
};

}  // namespace troupe::kernels::cpu
