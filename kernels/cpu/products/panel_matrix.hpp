#pragma once

// Matrices in the form that our own products read, and how such a product is spread over threads.

#include <vector>

#include "graph/ir/constant.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/simd/products/small_panels.hpp"
#include "kernels/simd/products/triples.hpp"
#include "kernels/weight_arena.hpp"

namespace troupe::kernels::cpu {

std::int64_t panels_for(std::int64_t columns);
/// How many floats a matrix takes in panels.
std::int64_t packed_size(std::int64_t depth, std::int64_t columns);
/// `panels` must be aligned as a tensor is.
void pack_panels(const Matrix& matrix, std::int64_t depth, std::int64_t columns, float* panels);

/// `stack`, or a copy if the elements of its rows do not lie side by side.
Tensor with_contiguous_rows(const Context& context, const Tensor& stack);

/// The rows of several dense tensors of float32, one after another, as a matrix.
Tensor stack_rows(const Context& context, std::span<const Tensor> parts);

/// The most rows that meet the weights in one pass. With more, they would not stay in cache.
inline constexpr std::int64_t most_block_rows = 24 * simd::band;

/// Calls `multiply` for the rows of `a`, each of `length` floats, as many at a time as that.
void in_blocks_of_rows(const Matrix& a, std::int64_t rows, std::int64_t length,
                       const simd::Finish& finish,
                       FunctionRef<void(simd::Rows, const simd::Finish&)> multiply);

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

/// Whether this CPU multiplies pairs of bfloat16 in one instruction.
bool has_pairs();
inline bool wants_pairs(const Context& context) {
  return context.precision == Precision::bf16 && has_pairs();
}

/// Constant weights, packed once for any number of rows. They keep the bits that they come with.
class PanelMatrix {
 public:
  /// How float32 weights meet their rows.
  enum class Form : std::uint8_t {
    floats,
    /// Both sides are rounded to bfloat16.
    pairs,
    /// As in "kernels/simd/products/triples.hpp". Weights that do not suit that stay floats.
    triples,
  };

  /// The fastest form that keeps float32's precision, for a single matrix of this size.
  static Form form_for(std::int64_t depth, std::int64_t columns);

  /// From [depth, columns], or from a stack of those with one for each group. None is empty. A
  /// single matrix may have 16 bits, which it keeps if the form is floats.
  PanelMatrix(const Context& context, const Tensor& matrices, Form form = Form::floats,
              WeightArena* arena = nullptr);
  /// From the transpose of a quantised constant of this shape, and its codes.
  PanelMatrix(const Context& context, const ir::QuantizedRows& rows, const Shape& shape,
              const Tensor& codes, WeightArena* arena);

  Form form() const { return form_; }
  std::int64_t depth() const { return depth_; }
  std::int64_t columns() const { return columns_; }
  std::size_t bytes() const { return sizeof(float) * group_size_; }
  const simd::PanelFormat& format() const { return format_; }
  /// The panels of a group from this column on, which is the first of a panel.
  const float* panels(std::int64_t group = 0, std::int64_t column = 0) const {
    return reinterpret_cast<const float*>(packed_->data()) + group * group_size_ +
           column / width_ * panel_words_;
  }

  /// `x @ matrix`, for contiguous `x`, on the device's threads. `in_bytes` rounds `x` to int8 by
  /// blocks, and needs a format that `simd::multiplies_bytes`.
  void multiply(const Context& context, const Tensor& x, const simd::Finish& finish,
                bool in_bytes = false) const;
  /// At most `most_block_rows` by some columns of a group's float32 weights, on the calling thread.
  /// `finish` is for the first of those.
  void multiply(const Context& context, const simd::Rows& rows, std::int64_t group,
                Interval columns, const simd::Finish& finish) const;
  /// Writes one column's weights.
  void read_column(std::int64_t column, float* weights) const;

 private:
  void allocate(std::int64_t groups, std::int64_t panel_words, WeightArena* arena);
  void pack_floats(const Context& context, const MatrixStack& stack, std::int64_t groups,
                   WeightArena* arena);
  /// Says whether the weights suit that.
  bool pack_triples(const Context& context, const Matrix& matrix, WeightArena* arena);
  simd::TriplePanels triples(std::int64_t column = 0) const {
    return {depth_, row_factors_.data(), packed_ ? panels(0, column) : nullptr};
  }
  void pack_halves(const Context& context, const Tensor& matrix, WeightArena* arena);
  /// The rows of `x`, with zeros wherever the stored blocks have room to spare.
  Tensor in_stored_blocks(const Context& context, const Tensor& x) const;
  void multiply_small(const Context& context, const Tensor& x, const simd::Finish& finish,
                      bool in_bytes) const;

  Form form_ = Form::floats;
  simd::PanelFormat format_;
  /// How many of a stored block's codes are weights.
  std::int64_t block_size_ = 0;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t width_ = simd::panel_width();
  /// These two count floats.
  std::int64_t panel_words_ = 0;
  std::int64_t group_size_ = 0;
  BufferRef packed_;
  std::vector<float> row_factors_;
};

}  // namespace troupe::kernels::cpu
