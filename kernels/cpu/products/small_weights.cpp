// What a `PanelMatrix` does for weights of 16 bits, and for codes.

#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/ir/derived_constants.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/simd/attention.hpp"

namespace troupe::kernels::cpu {
namespace {

using Kind = simd::PanelFormat::Kind;

/// The next word of a column, whose codes have so many bits in the file. Two bits become four, with
/// their middle code still in the middle.
std::uint32_t next_word(const std::uint8_t*& codes, std::int64_t bits) {
  std::uint32_t word = 0;
  if (bits != 2) {
    std::memcpy(&word, std::exchange(codes, codes + sizeof word), sizeof word);
    return word;
  }
  for (int index = 0; index < 8; ++index) word |= (ir::code_at(codes, index, 2) + 6U) << 4 * index;
  codes += 2;
  return word;
}

}  // namespace

void PanelMatrix::pack_halves(const Context& context, const Tensor& matrix, WeightArena* arena) {
  format_.kind = matrix.dtype() == DType::float16 ? Kind::float16 : Kind::bfloat16;
  allocate(1, depth_ * width_ / 2, arena);
  const Tensor all =
      tensor_over(packed_, matrix.dtype(), {panels_for(columns_) * depth_, width_}, {width_, 1});
  context.for_each(panels_for(columns_), depth_ * width_, [&](std::int64_t number) {
    const std::int64_t count = std::min(width_, columns_ - number * width_);
    const Tensor panel = narrow(all, 0, number * depth_, depth_);
    if (count < width_) clear(context, panel);
    const Tensor source = narrow(matrix, 1, number * width_, count);
    const RowWalk walk(source.shape(), {panel.strides(), source.strides()});
    copy_rows(source, panel, walk, 0, walk.size());
  });
}

PanelMatrix::PanelMatrix(const Context& context, const ir::QuantizedRows& rows, const Shape& shape,
                         const Tensor& codes, WeightArena* arena)
    : format_{rows.bits == 8 ? Kind::codes8 : Kind::codes4, rows.stored_block_size(),
              rows.zeros != nullptr},
      block_size_(rows.block_size),
      depth_(shape[1]),
      columns_(shape[0]) {
  const ir::BlockScales given(rows, shape);
  const std::int64_t blocks = rows.blocks_in(depth_);
  const auto middle = static_cast<float>(1 << (rows.bits - 1));
  allocate(1, blocks * format_.block_words() * width_, arena);
  context.for_each(panels_for(columns_), panel_words_, [&](std::int64_t number) {
    auto* const panel = reinterpret_cast<std::uint32_t*>(packed_->data()) + number * panel_words_;
    const std::int64_t count = std::min(width_, columns_ - number * width_);
    if (count < width_) std::fill_n(panel, panel_words_, 0);
    for (std::int64_t place = 0; place < count; ++place) {
      const std::int64_t column = number * width_ + place;
      const auto* next = data_of<std::uint8_t>(codes) + codes.size() / columns_ * column;
      std::uint32_t* to = panel + place;
      const auto put = [&, step = width_](std::uint32_t word) {
        *std::exchange(to, to + step) = word;
      };
      for (std::int64_t block = column * blocks; block < (column + 1) * blocks; ++block) {
        for (std::int64_t left = format_.code_words(); left > 0; --left)
          put(next_word(next, rows.bits));
        put(std::bit_cast<std::uint32_t>(data_of<float>(given.scales)[block]));
        if (given.zeros)
          put(std::bit_cast<std::uint32_t>(data_of<float>(given.zeros)[block] - middle));
      }
    }
  });
}

void PanelMatrix::read_column(std::int64_t column, float* weights) const {
  if (form_ == Form::triples) return simd::unpack_triples(triples(), column, weights);
  const std::int64_t place = column % width_;
  const float* const panel = panels(0, column - place);
  if (format_.kind == Kind::float32) {
    for (std::int64_t k = 0; k < depth_; ++k) weights[k] = panel[k * width_ + place];
    return;
  }
  if (!format_.has_codes()) {
    return simd::widen_rows(format_.kind == Kind::float16 ? DType::float16 : DType::bfloat16,
                            reinterpret_cast<const std::uint16_t*>(panel) + place, width_, depth_,
                            1, weights);
  }
  const int bits = format_.code_bits();
  const auto* block = reinterpret_cast<const std::uint32_t*>(panel) + place;
  for (std::int64_t top = 0; top < depth_;
       top += block_size_, block += format_.block_words() * width_) {
    const std::uint32_t* const scale = block + format_.code_words() * width_;
    const float zero = static_cast<float>(1 << (bits - 1)) +
                       (format_.has_zeros ? std::bit_cast<float>(scale[width_]) : 0);
    for (std::int64_t k = 0; k < std::min(block_size_, depth_ - top); ++k) {
      const std::uint32_t code =
          block[k * bits / 32 * width_] >> k * bits % 32 & ((1U << bits) - 1);
      weights[top + k] = (static_cast<float>(code) - zero) * std::bit_cast<float>(*scale);
    }
  }
}

Tensor PanelMatrix::in_stored_blocks(const Context& context, const Tensor& x) const {
  if (!format_.has_codes() || (block_size_ == format_.block && depth_ % block_size_ == 0)) return x;
  const std::int64_t rows = x.size() / depth_;
  const std::int64_t blocks = (depth_ + block_size_ - 1) / block_size_;
  Tensor padded = context.allocate(DType::float32, {rows, blocks, format_.block});
  context.for_each(rows * blocks, format_.block, [&](std::int64_t block) {
    const std::int64_t top = block % blocks * block_size_;
    float* const to = data_of<float>(padded) + block * format_.block;
    std::fill(std::copy_n(data_of<float>(x) + block / blocks * depth_ + top,
                          std::min(block_size_, depth_ - top), to),
              to + format_.block, 0.0F);
  });
  return padded;
}

void PanelMatrix::multiply_small(const Context& context, const Tensor& x,
                                 const simd::Finish& finish, bool in_bytes) const {
  const std::int64_t count = x.size() / depth_;
  Tensor given = in_stored_blocks(context, x);
  if (in_bytes) {
    const std::int64_t blocks = given.size() / format_.block;
    const std::int64_t words = simd::rounded_block_words(format_);
    Tensor rounded = context.allocate(DType::float32, {blocks * words});
    context.for_ranges(blocks, format_.block, [&](std::int64_t first, std::int64_t last) {
      simd::round_to_bytes(data_of<float>(given) + first * format_.block, last - first, format_,
                           data_of<float>(rounded) + first * words);
    });
    given = std::move(rounded);
  }
  const std::int64_t length = given.size() / count;
  const Matrix a{data_of<float>(given), length, 1};
  share_out(
      context, {count, panels_for(columns_), width_, depth_}, [&](Interval rows, Interval strips) {
        const std::int64_t left = strips.first * width_;
        const std::int64_t columns = std::min(strips.last * width_, columns_) - left;
        const simd::SmallPanels weights{panels(0, left), panel_words_, format_};
        const Tensor room =
            in_bytes
                ? Tensor()
                : context.allocate(DType::float32, {std::min(length * width_, simd::slab_floats)});
        in_blocks_of_rows(a.from(rows.first, 0), rows.size(), length, finish.from(rows.first, left),
                          [&](simd::Rows block, const simd::Finish& part) {
                            in_bytes ? simd::multiply_bytes(block, weights, columns, part)
                                     : simd::multiply_decoding(block, weights, columns, part,
                                                               data_of<float>(room));
                          });
      });
}

}  // namespace troupe::kernels::cpu
