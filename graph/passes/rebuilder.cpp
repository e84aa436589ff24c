#include "graph/passes/rebuilder.hpp"

#include "support/fail.hpp"

namespace troupe::ir {

Rebuilder::Rebuilder(const Graph& source)
    : source_(source), graph_(source.name), counterparts_(source.edges.size()) {
  graph_.is_body = source.is_body;
  graph_.is_lenient = source.is_lenient;
  for (const Terminal& input : source.inputs) {
    bind(input.edge, graph_.add_input(input.port, input.fallback));
  }
}

Edge* Rebuilder::operator[](const Edge* old) {
  if (old == nullptr) return nullptr;
  Edge*& known = counterparts_[old->id];
  if (known == nullptr) known = graph_.add_constant(old->constant, old->name);
  return known;
}

Edges Rebuilder::operator[](const Edges& old) {
  Edges fresh;
  for (const Edge* const edge : old) fresh.push_back((*this)[edge]);
  return fresh;
}

void Rebuilder::bind(const Edge* old, Edge* fresh) {
  if (fresh->name.empty()) fresh->name = old->name;
  counterparts_[old->id] = fresh;
}

Node& Rebuilder::add(const Node& old, Op op, Edges inputs) {
  Node& node = graph_.add_node(std::move(op), old.name, std::move(inputs), old.outputs.size());
  node.placement = old.placement;
  for (std::size_t index = 0; index < old.outputs.size(); ++index) {
    bind(old.outputs[index], node.outputs[index]);
  }
  return node;
}

Edge* Rebuilder::derive(std::any op, Edges inputs, std::string_view suffix, Placement placement) {
  const Edge& first = *inputs.front();
  const std::string& stem = first.producer != nullptr ? first.producer->name : first.name;
  Node& node = graph_.add_node(Op(std::move(op)),
                               fmt::format("{} {}", stem.empty() ? "constant" : stem, suffix),
                               std::move(inputs));
  node.placement = placement;
  return node.outputs.front();
}

Graph Rebuilder::finish(const Edges& outputs) && {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    graph_.add_output(source_.outputs[index].port, outputs[index]);
  }
  return std::move(graph_);
}

Edges results_of(const Graph& graph) {
  Edges results;
  for (const Terminal& output : graph.outputs) results.push_back(output.edge);
  return results;
}

}  // namespace troupe::ir
