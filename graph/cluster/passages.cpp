#include "graph/cluster/passages.hpp"

#include <numeric>

#include "graph/cluster/costs.hpp"
#include "graph/decoders/caches.hpp"
#include "graph/serialization/encoding.hpp"

namespace troupe::ir {
namespace {

bool has_fixed_shape(const Edge& edge) { return edge.type.shape && edge.type.shape->is_static(); }

/// Whether it holds a few numbers, such as sizes, however large the request is.
bool is_few_numbers(const Edge& edge) {
  if (edge.producer != nullptr && edge.producer->op.traits().reads_only_shape) return true;
  const std::optional<Shape>& shape = edge.type.shape;
  return edge.type.kind == Value::Kind::tensor && shape && shape->is_static() &&
         shape->element_count() <= Constant::most_eager_elements;
}

bool has_weights(const Node& node) {
  bool has_any = false;
  for_each_weight(node, [&](const Constant& /*weight*/) { has_any = true; });
  return has_any;
}

/// Masks and positions are made cheaply from a few numbers, and grow with the context. So each
/// shard makes its own.
void find_repeated(Subgraph& subgraph) {
  constexpr int longest_chain = 256;
  double seconds_left =
      std::max(std::reduce(subgraph.seconds.begin(), subgraph.seconds.end()) / 20, 1e-3);
  std::vector<int> depths(subgraph.graph->edges.size());
  for (std::size_t index = 0; const Node& node : subgraph.graph->nodes) {
    const double seconds = subgraph.seconds[index++];
    bool can_repeat = node.outputs.size() == 1 && !is_few_numbers(*node.outputs[0]) &&
                      node.op.bodies().empty() && !node.is_fixed() && !node.op.is_effectful() &&
                      seconds <= seconds_left;
    int depth = 1;
    for (const Edge* const input : present(node.inputs)) {
      can_repeat &= input->constant ? !is_weight(*input->constant)
                                    : depths[input->id] > 0 || is_few_numbers(*input);
      depth = std::max(depth, depths[input->id] + 1);
    }
    if (!can_repeat || depth > longest_chain) continue;
    seconds_left -= seconds;
    depths[node.outputs[0]->id] = depth;
    subgraph.passages[node.outputs[0]->id] = Passage::repeated;
  }
}

/// Only what weights have gone into is an activation. Other floats may be coordinates or counts.
void find_narrowed(Subgraph& subgraph) {
  std::vector<bool> is_activation(subgraph.graph->edges.size());
  for (const Node& node : subgraph.graph->nodes) {
    const bool follows_weights =
        has_weights(node) ||
        std::ranges::any_of(present(node.inputs),
                            [&](const Edge* input) -> bool { return is_activation[input->id]; });
    for (const Edge* const output : node.outputs) {
      is_activation[output->id] = follows_weights && !node.op.traits().reads_only_shape;
      if (!is_activation[output->id] || output->type.dtype != DType::float32 ||
          output->type.kind != Value::Kind::tensor || is_few_numbers(*output)) {
        continue;
      }
      subgraph.passages[output->id] = Passage::narrowed;
      subgraph.bytes[output->id] /= 2;
    }
  }
}

/// Finds the nodes that deal with a cache: from the first that reads its past, through the
/// attention, whose values may all be as long as the cache, to the next weights.
class CacheSpans {
 public:
  explicit CacheSpans(const Graph& graph)
      : graph_(graph),
        writers_(graph.edges.size()),
        first_readers_(graph.edges.size(), graph.nodes.size()),
        reaches_(graph.edges.size()) {
    for (std::size_t place = graph.nodes.size();
         const Node& node : std::views::reverse(graph.nodes)) {
      std::size_t reach = --place;
      const bool passes_on = !has_weights(node);
      for (const Edge* const output : node.outputs) {
        writers_[output->id] = place;
        if (passes_on && !is_few_numbers(*output)) reach = std::max(reach, reaches_[output->id]);
      }
      for (const Edge* const input : present(node.inputs)) {
        first_readers_[input->id] = place;
        reaches_[input->id] = std::max(reaches_[input->id], reach);
      }
    }
  }

  std::pair<std::size_t, std::size_t> span_of(const Carry& carry) const {
    const std::size_t past = graph_.inputs[carry.input].edge->id;
    const std::size_t next = graph_.outputs[carry.output].edge->id;
    return {std::min(first_readers_[past], writers_[next]),
            std::max({writers_[next], reaches_[past], reaches_[next]})};
  }

 private:
  const Graph& graph_;
  // By edge, the places of nodes.
  std::vector<std::size_t> writers_;
  std::vector<std::size_t> first_readers_;
  std::vector<std::size_t> reaches_;
};

void find_cache_cuts(Subgraph& subgraph) {
  const Graph& graph = *subgraph.graph;
  const CacheSpans spans(graph);
  subgraph.cuts_cache.resize(graph.nodes.size());
  for (const auto& [model_output, output] : subgraph.model_outputs) {
    // A stream may feed it back. One that spans much of the model is a skip connection instead.
    const std::optional<Cache> cache = cache_behind(graph, output);
    if (!cache || has_fixed_shape(*graph.outputs[output].edge)) continue;
    const auto [first, last] = spans.span_of({output, cache->input});
    for (std::size_t cut = first + 1; cut <= last && 2 * (last - first) < graph.nodes.size(); ++cut)
      subgraph.cuts_cache[cut] = true;
  }
  for (const Carry& carry : subgraph.carries) {
    if (!cache_behind(graph, carry.output)) continue;
    const auto [first, last] = spans.span_of(carry);
    for (std::size_t cut = first + 1; cut <= last; ++cut) subgraph.cuts_cache[cut] = true;
  }
}

}  // namespace

void choose_passages(Subgraph& subgraph, bool narrows) {
  subgraph.passages.assign(subgraph.graph->edges.size(), Passage::sent);
  find_repeated(subgraph);
  if (narrows) find_narrowed(subgraph);
  find_cache_cuts(subgraph);
}

}  // namespace troupe::ir
