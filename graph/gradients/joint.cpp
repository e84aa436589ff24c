#include "graph/gradients/joint.hpp"

#include <algorithm>

#include "graph/ir/gradient_ops.hpp"

namespace troupe::ir {

Joint::Joint(const Graph& body, const Differentiation* outer)
    : graph(body.copy()),
      pass(graph, outer),
      last_forward_(graph.nodes.empty() ? nullptr : &graph.nodes.back()) {}

Edge* Joint::seed(std::size_t index) {
  const Type& type = output(index)->type;
  Edge* const gradient = graph.add_input({"gradient", {type.dtype, type.shape}});
  provide(gradient);
  pass.add(output(index), pass.pen(gradient));
  return gradient;
}

void Joint::cut(const Edges& results) {
  pass.keep(results);
  std::vector<const Node*> later;
  for (bool is_forward = last_forward_ != nullptr; const Node& node : graph.nodes) {
    (is_forward ? forward : later).push_back(&node);
    is_forward &= &node != last_forward_;
  }

  std::unordered_set<const Edge*> known = at_hand_;
  for (const Node* const node : later) known.insert(node->outputs.begin(), node->outputs.end());
  const auto is_missing = [&](const Edge* edge) {
    return edge != nullptr && !edge->constant && !known.contains(edge);
  };
  const auto fetch = [&](Edge* edge) {
    if (is_missing(edge)) known.insert(residuals.emplace_back(edge));
  };
  for (const Node* const node : later) {
    if (!node->op.traits().reads_only_shape) std::ranges::for_each(node->inputs, fetch);
  }
  std::ranges::for_each(results, fetch);

  // Where only the shape of a value is needed, only that is kept.
  for (const Node* const node : later) {
    const bool moves = node->op.traits().reads_only_shape && is_missing(node->inputs[0]);
    (moves ? forward : backward).push_back(node);
    if (moves) residuals.push_back(node->outputs[0]);
  }
}

bool is_stackable(const Type& type) {
  return type.kind == Value::Kind::tensor && !type.optional &&
         dtypes::addressable.contains(type.dtype);
}

Term new_tape(Pen& pen) { return pen(pen.add(Op(ops::NewTape{}), {}).front()); }

Term recorded(Term tape, Term value) { return emit(ops::Record{}, {tape, value}); }

Term recalled(Term tape, Term position, const Type& type) {
  const Shape dims = type.shape.value_or(Shape());
  return emit(
      ops::Recall{
          type.dtype, type.shape.has_value(), {dims.begin(), dims.end()}, type.kind, type.optional},
      {tape, position});
}

}  // namespace troupe::ir
