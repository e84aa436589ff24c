#include "graph/ir/pen.hpp"

#include "graph/ir/body.hpp"
#include "graph/ir/expansion.hpp"
#include "support/fail.hpp"

namespace troupe::ir {

Edges Pen::add(Op op, Edges inputs, std::size_t output_count) const {
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  if (op.def().expands_at_once()) return expand(*this, op, inputs, output_count);

  check_node_count(graph.nodes.size() + 1);
  Node draft{std::move(op), name, std::move(inputs), {}, placement};
  if (name.empty()) draft.name = fmt::format("{}_{}", draft.op.def().name, graph.nodes.size());
  const Inference inference = graph.infer(draft, output_count);

  Node& node = *graph.nodes.insert(before, std::move(draft));
  for (Edge* const input : present(node.inputs)) ++input->uses;
  for (const Type& type : inference.outputs()) {
    node.outputs.emplace_back(graph.add_edge({}, type))->producer = &node;
  }
  return node.outputs;
}

Term Pen::operator()(Edge* edge) { return {*this, edge}; }

Terms Pen::operator()(const Edges& edges) {
  Terms terms;
  for (Edge* const edge : edges) terms.push_back((*this)(edge));
  return terms;
}

Term Pen::constant(const Tensor& value) { return {*this, graph.add_constant(value)}; }

}  // namespace troupe::ir
