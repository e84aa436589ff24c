// A product of pairs rounds its input to bfloat16 anyway. Where the node before it does that
// instead, the image takes half the memory and is rounded only once.

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "graph/cpu/passes.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {
namespace {

/// Those that every reader takes as bfloat16.
std::unordered_set<const Edge*> images_read_narrow(const Graph& graph) {
  std::unordered_set<const Edge*> narrow;
  std::unordered_map<const Edge*, std::size_t> takers;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.outputs.size() != 1) continue;
    const Edge* const image = node.outputs[0];
    if (takers[image] == image->uses) narrow.insert(image);
    if (node.op.is<ops::ConvChain>()) {
      ++takers[node.inputs[0]];
      ++takers[node.input(residual_input)];
    } else if (made_by<ops::MaxPool>(image) != nullptr && narrow.contains(image)) {
      ++takers[node.inputs[0]];
    }
  }
  return narrow;
}

/// Channels are read in pairs, and each sum must be taken in one pass over its weights.
bool can_write_narrow(const Node& node) {
  constexpr std::int64_t deepest = 2048;
  if (!node.op.is<ops::ConvChain, ops::FusedBatchNorm>()) return false;
  // That is the filters, or a shift for each channel.
  const Shape& weights = node.inputs[1]->constant->shape();
  return weights[0] % 2 == 0 && weights.slice(1).element_count() <= deepest;
}

template <class Op>
void write_narrow(Node& node, Rewriter& rewriter) {
  Op op = node.op.as<Op>();
  node.outputs[0]->type.dtype = op.dtype = DType::bfloat16;
  rewriter.replace(std::move(op), node.inputs);
}

void narrow_between_chains(Graph& graph) {
  const std::unordered_set<const Edge*> narrow = images_read_narrow(graph);
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (!can_write_narrow(node) || !narrow.contains(node.outputs[0])) return;
    node.op.is<ops::ConvChain>() ? write_narrow<ops::ConvChain>(node, rewriter)
                                 : write_narrow<ops::FusedBatchNorm>(node, rewriter);
  });
}

}  // namespace

void narrow_images(Graph& graph) {
  const Census census(graph);
  run_pass(graph, "narrows images", &narrow_between_chains, census.has<ops::ConvChain>());
  if (census.has_bodies) rewrite_bodies(graph, &narrow_images);
}

}  // namespace troupe::ir
