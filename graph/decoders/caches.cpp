#include "graph/decoders/caches.hpp"

#include <algorithm>

#include "graph/ir/attention_ops.hpp"
#include "graph/ir/control.hpp"
#include "graph/passes/match.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

std::size_t place_of(const Edge& output) {
  const Edges& all = output.producer->outputs;
  return std::ranges::find(all, &output) - all.begin();
}

/// The same for an output of a Loop, an If or a Region, and the inputs of that node.
std::optional<Cache> cache_through_bodies(const Edge& output) {
  const Op& op = output.producer->op;
  const std::size_t index = place_of(output);
  if (op.is<ops::Loop>()) {
    const auto inner =
        index < op.as<ops::Loop>().carried ? cache_behind(*op.bodies()[0], index) : std::nullopt;
    if (!inner || inner->input != 1 + index) return std::nullopt;
    return Cache{ops::Loop::first_carried_input + index, inner->dtype};
  }
  if (op.is<ops::Region>()) return cache_behind(*op.bodies()[0], index);
  for (std::size_t branch = 0; branch < 2; ++branch) {
    if (const auto inner = cache_behind(*op.bodies()[branch], index))
      return Cache{first_captured_input(op, branch) + inner->input, inner->dtype};
  }
  return std::nullopt;
}

}  // namespace

Edge* narrow_form(const Edge* edge) {
  const Node* const cast = made_by<ops::Cast>(edge);
  return cast != nullptr && edge->type.dtype == DType::float32 &&
                 dtypes::halves.contains(cast->inputs[0]->type.dtype)
             ? cast->inputs[0]
             : nullptr;
}

std::optional<std::size_t> past_of(const Edge& edge) {
  using Gqa = ops::GroupQueryAttention;
  const Node* const node = edge.producer;
  if (node == nullptr || edge.type.kind != Value::Kind::tensor ||
      !dtypes::accelerated.contains(edge.type.dtype))
    return std::nullopt;
  if (node->op.is<ops::TensorScatter>() || (node->op.is<ops::Concat>() && node->inputs.size() == 2))
    return 0;
  if (node->op.is<Gqa>() && node->input(Gqa::past_key) != nullptr && place_of(edge) > 0)
    return Gqa::past_key + place_of(edge) - 1;
  if (node->op.is<ops::CachedAttention>() && place_of(edge) > 0)
    return ops::CachedAttention::past_key + place_of(edge) - 1;
  return std::nullopt;
}

std::optional<Cache> cache_behind(const Graph& graph, std::size_t output) {
  // Many outputs of one long chain must not cost quadratic time.
  constexpr int most_steps = 16;
  const Edge* edge = graph.outputs[output].edge;
  DType dtype = DType::undefined;
  for (int step = 0; edge->producer != nullptr; ++step) {
    const Node& node = *edge->producer;
    std::optional<Cache> source;
    if (const auto past = past_of(*edge)) {
      source = {*past, edge->type.dtype};
    } else if (node.op.is<ops::Cast, ops::Identity>()) {
      source = {0, dtype};
    } else if (node.op.is<ops::Loop, ops::If, ops::Region>()) {
      source = cache_through_bodies(*edge);
    }
    if (!source || step == most_steps) return std::nullopt;
    edge = node.inputs[source->input];
    dtype = source->dtype;
  }
  if (dtype == DType::undefined || edge->constant) return std::nullopt;
  const auto input = std::ranges::find(graph.inputs, edge, &Terminal::edge);
  return Cache{static_cast<std::size_t>(input - graph.inputs.begin()), dtype};
}

}  // namespace troupe::ir
