// A quantiser wraps every operator in DequantizeLinear and QuantizeLinear. These rules leave bytes
// between the products, and have each product do the arithmetic that follows it.

#include <algorithm>

#include "graph/cpu/byte_tables.hpp"
#include "graph/cpu/passes.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/quantized.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// The scale and the zero point, if they are constant and keep the order of values.
std::optional<std::pair<double, double>> grid_of(const Edge* scale, const Edge* zero) {
  if (!scale->constant || (zero != nullptr && !zero->constant)) return {};
  const double step = numbers_in(scale).front();
  if (step > 0x1p-100 && step < 0x1p100)
    return std::pair(step, zero != nullptr ? numbers_in(zero).front() : 0);
  return {};
}

auto grid_of(const Node& quantizer) { return grid_of(quantizer.input(1), quantizer.input(2)); }

/// How many of a node's first inputs give their elements to its output unchanged, whatever its
/// dtype.
std::size_t picked_inputs(const Node& node) {
  if (node.outputs.size() != 1) return 0;
  if (node.op.is<ops::Concat>()) return node.inputs.size();
  if (node.op.is<ops::Resize>()) {
    const auto& op = node.op.as<ops::Resize>();
    const bool crops =
        op.coordinate_transformation_mode == ops::Resize::Coordinates::tf_crop_and_resize;
    return op.mode == ops::Resize::Mode::nearest && !crops ? 1 : 0;
  }
  return node.op.is<ops::MaxPool, ops::Flatten, ops::Reshape, ops::Transpose, ops::Squeeze,
                    ops::Unsqueeze, ops::Slice>()
             ? 1
             : 0;
}

/// Whether `edge` only picks from dequantised bytes, within `reach` nodes that nothing else reads.
bool picks_from_bytes(const Edge* edge, int reach = 4) {
  if (plain_dequantizer(edge) != nullptr) return grid_of(*edge->open_producer()).has_value();
  const Node* const node = edge->open_producer();
  if (node == nullptr || edge->uses != 1 || reach == 0 || picked_inputs(*node) == 0) return false;
  return std::ranges::all_of(std::span(node->inputs).first(picked_inputs(*node)),
                             [&](const Edge* input) { return picks_from_bytes(input, reach - 1); });
}

/// What `quantizer` would make of `edge`, for which `picks_from_bytes` holds.
Term picked_as_bytes(Edge* edge, const Node& quantizer, Pen& pen) {
  const Node& node = *edge->open_producer();
  if (node.op.is<ops::DequantizeLinear>()) {
    if (grid_of(node) == grid_of(quantizer)) return pen(node.inputs[0]);
    return emit(ops::QuantizeLinear{},
                {pen(edge), pen(quantizer.input(1)), pen(quantizer.input(2))});
  }
  Terms inputs = pen(node.inputs);
  for (std::size_t index = 0; index < picked_inputs(node); ++index)
    inputs[index] = picked_as_bytes(node.inputs[index], quantizer, pen);
  return emit(node.op, inputs, 1)[0];
}

void pick_bytes(Node& node, Rewriter& rewriter) {
  if (!node.op.is<ops::QuantizeLinear>() || !is_plain_quantizer(node) || !grid_of(node) ||
      !picks_from_bytes(node.inputs[0]))
    return;
  const Node* const source = plain_dequantizer(node.inputs[0]);
  if (source != nullptr && grid_of(*source) != grid_of(node)) return;
  Pen pen = rewriter.pen();
  rewriter.supersede({picked_as_bytes(node.inputs[0], node, pen).edge()});
}

/// A product that is quantised only to be dequantised rounds its sums, and gives reals.
void absorb_dequantizer(Node& node, Rewriter& rewriter, Int8Support support) {
  if (plain_dequantizer(node.outputs[0]) == nullptr) return;
  const Node* const product = absorbable<ops::QuantizedConv, ops::QuantizedMatMul>(node.inputs[0]);
  if (product == nullptr || !support.has_own_kernel(product->inputs[1]->constant->shape()) ||
      activation_of_int8(*product).kind != ops::Activation::Kind::none ||
      product->input(residual_input) != nullptr || product->input(sums_scale_input) != nullptr)
    return;
  const auto grid = grid_of(node);
  if (!grid || grid != grid_of(product->input(y_scale_input), product->input(y_zero_input))) return;
  Operands inputs = product->inputs;
  inputs.set(sums_scale_input, inputs[y_scale_input]);
  inputs.set(sums_zero_input, inputs[y_zero_input]);
  inputs.set(y_scale_input, nullptr);
  inputs.set(y_zero_input, nullptr);
  replace_with_int8_product(*product, std::move(inputs), node, rewriter);
}

/// The bytes that `reals` stand for, their scale and their zero point, or nothing. Where two
/// products are added, both have come to round their sums, and this has one give bytes again.
Edges bytes_behind(const Edge* reals, Rewriter& rewriter) {
  if (const Node* const source = plain_dequantizer(reals))
    return {source->input(0), source->input(1), source->input(2)};
  const Node* const product = absorbable<ops::QuantizedConv, ops::QuantizedMatMul>(reals);
  if (product == nullptr || product->input(sums_scale_input) == nullptr ||
      product->inputs.size() > late_bias_input || product->input(residual_input) != nullptr ||
      product->input(y_scale_input) != nullptr ||
      activation_of_int8(*product).kind != ops::Activation::Kind::none)
    return {};
  Edges inputs = product->inputs;
  inputs.erase(inputs.begin() + y_scale_input, inputs.begin() + sums_scale_input);
  return {rewriter.pen(product->name).add(product->op, inputs)[0], product->input(sums_scale_input),
          product->input(sums_zero_input)};
}

void read_residual_as_bytes(Node& node, Rewriter& rewriter, Int8Support support) {
  if (!node.op.is<ops::QuantizedConv, ops::QuantizedMatMul>() ||
      !support.has_own_kernel(node.inputs[1]->constant->shape()))
    return;
  const Edges source = bytes_behind(node.input(residual_input), rewriter);
  if (source.empty()) return;
  Operands inputs = node.inputs;
  inputs.set(residual_input, source[0]);
  inputs.set(residual_scale_input, source[1]);
  inputs.set(residual_zero_input, source[2]);
  replace_with_int8_product(node, std::move(inputs), node, rewriter);
}

}  // namespace

void stay_in_int8(Graph& graph, const Evaluator& evaluate, Int8Support support) {
  const Census census(graph);
  const auto run = [&](std::string_view name, Rewriter::Rule rule) {
    run_pass(graph, name, [&](Graph& target) { Rewriter::sweep(target, rule); });
  };
  if (census.has<ops::QuantizeLinear, ops::DequantizeLinear>()) {
    run("picks bytes", &pick_bytes);
    // A product can requantise its own result, so at first a table must do more than that.
    run("tabulates bytes",
        [&](Node& node, Rewriter& rewriter) { tabulate(node, rewriter, evaluate, 3); });
    run("rounds sums",
        [&](Node& node, Rewriter& rewriter) { absorb_dequantizer(node, rewriter, support); });
    run_pass(graph, "fuses epilogues", &fuse_epilogues);
    run("reads residuals as bytes",
        [&](Node& node, Rewriter& rewriter) { read_residual_as_bytes(node, rewriter, support); });
    run("tabulates bytes",
        [&](Node& node, Rewriter& rewriter) { tabulate(node, rewriter, evaluate, 2); });
  }
  if (census.has_bodies)
    rewrite_bodies(graph, [&](Graph& body) { stay_in_int8(body, evaluate, support); });
}

}  // namespace troupe::ir
