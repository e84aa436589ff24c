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

/// The node as a stage, if it is a convolution of images that does little work for each pixel.
std::optional<ops::FusedConv> as_stage(const Node* node) {
  if (node == nullptr || !node->op.is<ops::Conv, ops::FusedConv>()) return {};
  const Edge* const weights = node->inputs[1];
  if (!weights->constant || weights->type.dtype != DType::float32 || !node->inputs[0]->type.shape)
    return {};
  const auto stage = node->op.is<ops::Conv>() ? ops::FusedConv{node->op.as<ops::Conv>()}
                                              : node->op.as<ops::FusedConv>();
  const Shape& shape = weights->constant->shape();
  if (shape.rank() != 4 || shape.element_count() == 0) return {};
  const bool is_strided =
      std::ranges::any_of(stage.conv.window.strides, [](std::int64_t each) { return each > 1; });
  const bool is_light = stage.conv.group == 1 ? is_strided || shape.slice(2) == Shape{1, 1}
                                              : stage.conv.group == shape[0] && shape[1] == 1;
  return is_light ? std::optional(stage) : std::nullopt;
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

}  // namespace

void chain_convolutions(Graph& graph) {
  const Census census(graph);
  if (census.has_channels_last) {
    run_pass(graph, "chains convolutions",
             [](Graph& target) { Rewriter::sweep(target, &extend_chain); });
  }
  if (census.has_bodies) rewrite_bodies(graph, &chain_convolutions);
}

}  // namespace troupe::ir
