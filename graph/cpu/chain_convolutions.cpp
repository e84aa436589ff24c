#include <algorithm>

#include "graph/cpu/passes.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {
namespace {

/// A chain's weights stay in cache beside its rows. Layers with so few are also the ones that have
/// large images.
constexpr std::int64_t most_chained_weights = 24 << 10;

/// Whether the node is a convolution of images that is dense or depthwise, with constant filters.
bool can_be_stage(const Node& node) {
  if (!node.op.is<ops::Conv, ops::FusedConv>()) return false;
  const Edge* const weights = node.inputs[1];
  if (!weights->constant || weights->type.dtype != DType::float32 || !node.inputs[0]->type.shape)
    return false;
  const Shape& shape = weights->constant->shape();
  const std::int64_t groups = fused_conv_of(node).conv.group;
  return shape.rank() == 4 && shape.element_count() > 0 &&
         (groups == 1 || (groups == shape[0] && shape[1] == 1));
}

/// Whether a convolution that can be a stage does little work for each pixel of its input.
bool is_light(const Node& node) {
  const ops::Conv conv = fused_conv_of(node).conv;
  return conv.group > 1 || node.inputs[1]->constant->shape().slice(2) == Shape{1, 1} ||
         std::ranges::any_of(conv.window.strides, [](std::int64_t each) { return each > 1; });
}

std::optional<ops::FusedConv> as_stage(const Node* node) {
  return can_be_stage(*node) && is_light(*node) ? std::optional(fused_conv_of(*node))
                                                : std::nullopt;
}

/// Winograd's algorithm in float32 beats pairs of bfloat16, given enough channels and pixels.
bool is_left_to_winograd(const Node& node) {
  constexpr std::int64_t fewest_kernels = 64L * 64;
  constexpr std::int64_t fewest_filters = 64;
  constexpr std::int64_t fewest_pixels = 400;
  const Shape& filters = node.inputs[1]->constant->shape();
  const Shape images = node.outputs[0]->type.shape.value_or(Shape::filled(4, dynamic));
  const bool are_small = images.is_static() && images.element_count() < fewest_pixels * filters[0];
  return !is_light(node) && filters.slice(2) == Shape{3, 3} && filters[0] >= fewest_filters &&
         filters[0] * filters[1] >= fewest_kernels && !are_small;
}

std::int64_t weights_in(const ops::ConvChain& chain, const Operands& operands) {
  std::int64_t count = 0;
  for (std::size_t stage = 0; stage < chain.stages.size(); ++stage)
    count += operands[chain.weights_input(stage)]->constant->shape().element_count();
  return count;
}

void extend_chain(Node& node, Rewriter& rewriter) {
  const std::optional<ops::FusedConv> last = as_stage(&node);
  if (!last || node.inputs[0]->uses != 1) return;
  const Node* const before = node.inputs[0]->open_producer();
  if (before == nullptr || before->input(residual_input) != nullptr) return;
  ops::ConvChain chain;
  if (before->op.is<ops::ConvChain>()) {
    chain = before->op.as<ops::ConvChain>();
  } else if (const auto first = as_stage(before)) {
    chain.stages = {*first};
  } else {
    return;
  }
  const std::size_t displaced = chain.stages.size() - 1;
  chain.stages.push_back(*last);

  Operands inputs = before->inputs;
  inputs.set(chain.weights_input(displaced), before->input(1));
  inputs.set(chain.bias_input(displaced), before->input(bias_input));
  for (const std::size_t own : {std::size_t{1}, bias_input, residual_input})
    inputs.set(own, node.input(own));
  if (weights_in(chain, inputs) > most_chained_weights) return;
  node.name = before->name;
  rewriter.replace(std::move(chain), std::move(inputs));
}

void wrap_lone_stage(Node& node, Rewriter& rewriter) {
  if (can_be_stage(node) && !is_left_to_winograd(node))
    rewriter.replace(ops::ConvChain{{fused_conv_of(node)}}, node.inputs);
}

}  // namespace

void chain_convolutions(Graph& graph, bool wraps_lone) {
  const Census census(graph);
  const auto chain = [&](Graph& target) {
    Rewriter::sweep(target, &extend_chain);
    if (wraps_lone) Rewriter::sweep(target, &wrap_lone_stage);
  };
  if (census.has_channels_last) run_pass(graph, "chains convolutions", chain);
  if (census.has_bodies)
    rewrite_bodies(graph, [&](Graph& body) { chain_convolutions(body, wraps_lone); });
}

}  // namespace troupe::ir
