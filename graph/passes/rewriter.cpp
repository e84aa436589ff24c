#include "graph/passes/rewriter.hpp"

#include <algorithm>

namespace troupe::ir {

void Rewriter::sweep(Graph& graph, Rule rule) {
  sweep_all(graph, [&](Node& node, Rewriter& rewriter) {
    if (rewriter.current_fits_ && !node.is_fixed()) rule(node, rewriter);
  });
}

void Rewriter::sweep_all(Graph& graph, Rule rule) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    if (rewriter.drop_if_unused(node)) rewriter.release(node.inputs);
  }
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (rewriter.dropped_.contains(&*node)) continue;
    for (Edge*& input : node->inputs) rewriter.follow_forwarding(input);
    const Inference inference = graph.infer(*node, node->outputs.size());
    for (std::size_t index = 0; index < node->outputs.size(); ++index) {
      node->outputs[index]->type = inference.outputs()[index];
    }
    rewriter.current_ = node;
    rewriter.current_fits_ = inference.fits();
    rule(*node, rewriter);
  }
  for (Terminal& output : graph.outputs) rewriter.follow_forwarding(output.edge);
  rewriter.erase_dropped();
}

void Rewriter::replace(std::any op, Operands operands) {
  Edges inputs = std::move(operands.edges_);
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  for (Edge* const input : present(inputs)) ++input->uses;
  current_->op = Op(std::move(op));
  release(std::exchange(current_->inputs, std::move(inputs)));
}

void Rewriter::set_input(std::size_t index, Edge* edge) {
  ++edge->uses;
  release({std::exchange(current_->inputs[index], edge)});
}

void Rewriter::forward(Edge* output, Edge* replacement) {
  replacement->uses += std::exchange(output->uses, 0);
  forwarded_[output] = replacement;
  if (drop_if_unused(*current_)) release(current_->inputs);
}

void Rewriter::supersede(const Edges& replacements) {
  for (std::size_t index = 0; index < replacements.size(); ++index) {
    Edge* const output = current_->outputs[index];
    Edge* const replacement = replacements[index];
    if (output->uses == 0) continue;
    if (replacement->name.empty()) replacement->name = output->name;
    replacement->uses += std::exchange(output->uses, 0);
    forwarded_[output] = replacement;
  }
  dropped_.insert(&*current_);
  release(current_->inputs);
}

void Rewriter::follow_forwarding(Edge*& edge) const {
  if (const auto found = forwarded_.find(edge); found != forwarded_.end()) edge = found->second;
}

void Rewriter::release(Edges edges) {
  while (!edges.empty()) {
    Edge* const edge = edges.back();
    edges.pop_back();
    if (edge == nullptr || --edge->uses > 0) continue;
    if (edge->producer != nullptr && drop_if_unused(*edge->producer)) {
      edges.insert(edges.end(), edge->producer->inputs.begin(), edge->producer->inputs.end());
    }
  }
}

bool Rewriter::drop_if_unused(const Node& node) {
  const bool needed =
      node.op.is_effectful() ||
      std::ranges::any_of(node.outputs, [](const Edge* edge) { return edge->uses > 0; });
  return !needed && dropped_.insert(&node).second;
}

void Rewriter::erase_dropped() {
  for (Edge& edge : graph_.edges) {
    if (dropped_.contains(edge.producer)) edge.producer = nullptr;
    if (edge.uses == 0) edge.constant.reset();
  }
  if (!dropped_.empty())
    graph_.nodes.remove_if([&](const Node& node) { return dropped_.contains(&node); });
}

}  // namespace troupe::ir
