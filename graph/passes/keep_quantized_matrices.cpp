#include <algorithm>

#include "graph/ir/derived_constants.hpp"
#include "graph/ir/dims.hpp"
#include "graph/passes/quantized.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "troupe/ops/quantization.hpp"

namespace troupe::ir {
namespace {

/// What is added to a code of this dtype to make it unsigned.
int offset_of(DType dtype) {
  constexpr DTypeSet signed_codes{DType::int2, DType::int4, DType::int8};
  return signed_codes.contains(dtype) ? 1 << (bit_width(dtype) - 1) : 0;
}

/// The codes of `x` as `rows` has them. Its blocks lie along `axis`.
Tensor codes_by_row(const Tensor& x, std::size_t axis, const QuantizedRows& rows,
                    const Shape& bytes) {
  const std::int64_t bits = rows.bits;
  const int offset = offset_of(x.dtype());
  const auto* const given = data_of<std::uint8_t>(x);
  Tensor codes = Tensor::zeros(DType::uint8, bytes);
  for (std::int64_t along = 0; along < x.shape()[axis]; ++along) {
    const std::int64_t bit =
        (along / rows.block_size * rows.stored_block_size() + along % rows.block_size) * bits;
    auto* to = data_of<std::uint8_t>(codes) + bit / 8;
    for (std::int64_t row = 0; row < bytes[0]; ++row, to += bytes[1]) {
      const std::int64_t place = axis == 0 ? along * bytes[0] + row : row * x.shape()[1] + along;
      *to |= static_cast<std::uint8_t>((code_at(given, place, bits) ^ offset) << bit % 8);
    }
  }
  return codes;
}

/// Scales or zero points in float32 as [row, block], plus `offset`. Null stands for zeros.
ConstantPtr floats_by_row(const ConstantPtr& given, std::size_t axis, const Shape& shape,
                          int offset) {
  return std::make_shared<Constant>(DType::float32, shape, [=] {
    Tensor values =
        given ? given->load().cast(DType::float32) : Tensor::zeros(DType::float32, shape);
    if (given && axis == 0 && values.rank() == 2) values = transposed(values, {1, 0});
    values = values.reshape(shape);
    if (offset == 0) return values;
    for (float& each : values.edit<float>()) each += static_cast<float>(offset);
    return values;
  });
}

/// The result of a DequantizeLinear, or null if it is of another kind.
ConstantPtr kept_matrix(const Node& node) {
  constexpr DTypeSet codes{DType::int2,  DType::uint2, DType::int4,
                           DType::uint4, DType::int8,  DType::uint8};
  const auto& op = node.op.as<ops::DequantizeLinear>();
  const auto is_constant = [](const Edge* input) { return input->constant != nullptr; };
  if (!std::ranges::all_of(present(node.inputs), is_constant)) return nullptr;
  const ConstantPtr x = node.inputs[0]->constant;
  const ConstantPtr& scales = node.inputs[1]->constant;
  const ConstantPtr zeros = node.input(2) != nullptr ? node.input(2)->constant : nullptr;
  if (x->shape().rank() != 2 || x->shape().element_count() == 0 || !codes.contains(x->dtype()) ||
      node.outputs[0]->type.dtype != DType::float32 || op.axis < -2 || op.axis > 1) {
    return nullptr;
  }
  // A scale for each position along one axis makes the other axis one block.
  const bool is_blocked = op.block_size > 0;
  const std::size_t axis = is_blocked ? checked_axis(op.axis, 2) : 1 - checked_axis(op.axis, 2);
  const Shape shape{x->shape()[1 - axis], x->shape()[axis]};
  QuantizedRows rows{nullptr, nullptr, nullptr, bit_width(x->dtype()),
                     is_blocked ? std::min(op.block_size, shape[1]) : shape[1]};
  const Shape blocks{shape[0], rows.blocks_in(shape[1])};
  const Shape expected = !is_blocked ? Shape{shape[0]}
                         : axis == 0 ? Shape{blocks[1], blocks[0]}
                                     : blocks;
  // Shorter blocks would take more room than floats do.
  constexpr std::int64_t shortest_block = 4;
  if (scales->shape() != expected || (zeros && zeros->shape() != expected) ||
      rows.block_size < shortest_block) {
    return nullptr;
  }

  const Shape bytes{shape[0], blocks[1] * rows.stored_block_size() / 8 * rows.bits};
  rows.codes = std::make_shared<Constant>(
      DType::uint8, bytes, [=] { return codes_by_row(x->load(), axis, rows, bytes); });
  rows.scales = floats_by_row(scales, axis, blocks, 0);
  const int offset = offset_of(x->dtype());
  if (zeros || offset == 0) rows.zeros = floats_by_row(zeros, axis, blocks, offset);
  const ConstantPtr matrix = dequantize_lazily(rows, shape);
  return axis == 0 ? transpose_lazily(matrix) : matrix;
}

}  // namespace

void keep_quantized_matrices(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (!node.op.is<ops::DequantizeLinear>()) return;
    if (ConstantPtr matrix = kept_matrix(node))
      rewriter.supersede({rewriter.graph().add_constant(std::move(matrix))});
  });
}

}  // namespace troupe::ir
