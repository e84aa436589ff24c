#pragma once

// The steps from a quantised model to int8 kernels, in order. None looks into bodies.

#include "graph/ir/internal_ops.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops/quantization.hpp"

namespace troupe::ir {

/// Writes products in operator form as float32 ones between DequantizeLinear and QuantizeLinear.
void spell_as_quantizers(Graph& graph);

/// Quantises to uint8 what was quantised to int8 only to be dequantised.
void make_activations_unsigned(Graph& graph);

/// Makes QuantizedConv and QuantizedMatMul of products whose operands are dequantised bytes, if the
/// device can multiply those exactly. The rest stay in float32.
void form_int8_products(Graph& graph, Int8Support support);

/// Makes the current node compute such a `product` from other inputs, under that one's name.
void replace_with_int8_product(const Node& product, Operands inputs, Node& node,
                               Rewriter& rewriter);
const ops::Activation& activation_of_int8(const Node& product);

/// For a rule that has come to a QuantizeLinear: lets the int8 product before it do its work.
void absorb_quantizer(Node& node, Rewriter& rewriter);

/// Whether `node` converts between float32 and uint8, with one scale for the whole tensor.
bool is_plain_quantizer(const Node& node);
/// The DequantizeLinear of that kind which makes `edge`, or null.
const Node* plain_dequantizer(const Edge* edge);

/// Turns a DequantizeLinear of a constant matrix, by blocks or along an axis, into a constant that
/// keeps its codes.
void keep_quantized_matrices(Graph& graph);

}  // namespace troupe::ir
