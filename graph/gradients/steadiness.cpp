#include "graph/gradients/steadiness.hpp"

#include <algorithm>

#include "graph/ir/control.hpp"

namespace troupe::ir {
namespace {

using Steadies = std::vector<Steady>;

Steadies after_loop(const Node& node, const Steadies& inputs) {
  using ops::Loop;
  const auto& loop = node.op.as<Loop>();
  const Graph& body = *node.op.bodies().front();
  const Steadies inside = steadiness_inside(node, inputs);
  const Steadies edges = steadiness(body, inside);
  bool has_steady_length = !loop.body_decides;
  for (std::size_t input = 0; input < std::min(inputs.size(), loop.first_captured_input());
       ++input) {
    if (input < Loop::first_carried_input) has_steady_length &= inputs[input] == Steady::value;
    if (loop.is_scanned(input)) has_steady_length &= inputs[input] >= Steady::shape;
  }
  Steadies outputs(inside.begin() + 1, inside.begin() + 1 + static_cast<int>(loop.carried));
  for (std::size_t step = loop.carried; step < loop.output_count(); ++step) {
    outputs.push_back(
        std::min(edges[body.outputs[step].edge->id], has_steady_length ? Steady::shape : Steady{}));
  }
  return outputs;
}

Steady after_kernel(const Node& node, const Steadies& inputs) {
  const OpDef& def = node.op.def();
  if (def.traits.passes_through) return inputs[0];
  if (def.types != nullptr || def.traits.sized_by_data) return Steady::nothing;
  Steady least = def.traits.effectful ? Steady::shape : Steady::value;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    // Only settings can give shapes.
    const bool may_give_shapes = input >= def.first_setting && inputs[input] != Steady::value;
    least = std::min(least, may_give_shapes ? Steady::nothing : inputs[input]);
  }
  return def.traits.reads_only_shape && least == Steady::shape ? Steady::value : least;
}

}  // namespace

Steadies steadiness(const Graph& body, const Steadies& inputs) {
  Steadies edges(body.edges.size(), Steady::value);
  const auto set = [&](const Edge& edge, Steady found) {
    const bool is_fixed = edge.type.shape && edge.type.shape->is_static();
    edges[edge.id] = std::max(found, is_fixed ? Steady::shape : Steady::nothing);
  };
  for (std::size_t index = 0; index < body.inputs.size(); ++index) {
    set(*body.inputs[index].edge, index < inputs.size() ? inputs[index] : Steady::shape);
  }
  for (const Node& node : body.nodes) {
    Steadies given;
    for (const Edge* const input : node.inputs) {
      given.push_back(input != nullptr ? edges[input->id] : Steady::value);
    }
    const Steadies found = node.op.is<ops::Loop>()
                               ? after_loop(node, given)
                               : Steadies(node.outputs.size(), after_kernel(node, given));
    for (std::size_t index = 0; index < found.size(); ++index)
      set(*node.outputs[index], found[index]);
  }
  return edges;
}

Steadies steadiness_inside(const Node& loop, const Steadies& inputs) {
  const auto& op = loop.op.as<ops::Loop>();
  Steadies inside{Steady::shape};
  for (std::size_t input = ops::Loop::first_carried_input; input < inputs.size(); ++input) {
    Steady most = input < op.first_captured_input() ? Steady::shape : Steady::value;
    if (input < op.first_scanned_input() && !op.keeps_shapes) most = Steady::nothing;
    inside.push_back(std::min(most, inputs[input]));
  }
  return inside;
}

}  // namespace troupe::ir
