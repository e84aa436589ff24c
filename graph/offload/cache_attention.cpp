#include "graph/ir/attention_ops.hpp"
#include "graph/offload/offload.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {
namespace {

using Gqa = ops::GroupQueryAttention;

/// In the order of a CachedAttention's.
Edges reordered_inputs(const Node& node) {
  const auto at = [&](Gqa::Input input) {
    return input < node.inputs.size() ? node.inputs[input] : nullptr;
  };
  return {at(Gqa::query),       at(Gqa::key),        at(Gqa::value),
          at(Gqa::cosines),     at(Gqa::sines),      at(Gqa::positions),
          at(Gqa::bias),        at(Gqa::sinks),      nullptr,
          at(Gqa::past_key),    at(Gqa::past_value), at(Gqa::last_positions),
          at(Gqa::total_length)};
}

}  // namespace

bool can_cache_attention(const Node& node, const Target& target) {
  if (!node.op.is<Gqa>() || node.is_fixed() || node.input(Gqa::past_key) == nullptr) return false;
  const Gqa& op = node.op.as<Gqa>();
  return !op.sliding_window_cache && can_hold_values_of(node) &&
         target.supports(
             {Op(ops::CachedAttention{op}), node.name, reordered_inputs(node), node.outputs});
}

void cache_attention(Graph& graph) {
  Rewriter::sweep_all(graph, [](Node& node, Rewriter& rewriter) {
    if (node.op.is<Gqa>())
      rewriter.replace(ops::CachedAttention{node.op.as<Gqa>()}, reordered_inputs(node));
  });
  rewrite_bodies(graph, &cache_attention);
}

}  // namespace troupe::ir
