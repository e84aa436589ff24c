#include "graph/gradients/pullback.hpp"

#include "graph/gradients/joint.hpp"
#include "graph/ir/copier.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::ir {
namespace {

/// The nodes of a joint graph that lead from some of its edges to others.
Graph half_of(const std::vector<const Node*>& nodes, const Edges& inputs, const Edges& outputs) {
  Graph half("");
  Copier copier(Pen{half});
  for (const Edge* const input : inputs) {
    copier.bind(input, half.add_input({std::to_string(half.inputs.size()), input->type}));
  }
  copier.copy(nodes);
  for (Edge* output : copier[outputs]) {
    // A call is named after its last node, so it needs one.
    if (half.nodes.empty()) output = Pen{half, "gradient"}.add(Op(ops::Identity{}), {output})[0];
    half.add_output({"", output->type}, output);
  }
  return half;
}

}  // namespace

Pullback make_pullback(const Graph& graph, const std::vector<bool>& wanted) {
  Pullback pullback;
  Joint joint(graph, nullptr);
  Edges inputs;
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    inputs.push_back(joint.input(index));
    if (wanted[index]) joint.pass.want(inputs.back());
  }
  joint.pass.spread();
  Edges outputs = results_of(joint.graph);
  Edges seeds;
  for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
    if (!joint.pass.varies(outputs[index])) continue;
    pullback.seeded.push_back(index);
    seeds.push_back(joint.seed(index));
  }
  joint.pass.run();
  Edges gradients;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (const Term gradient = joint.pass.gradient_of(inputs[index])) {
      pullback.reached.push_back(index);
      gradients.push_back(gradient.edge());
    }
  }
  joint.cut(gradients);
  outputs.insert(outputs.end(), joint.residuals.begin(), joint.residuals.end());
  seeds.insert(seeds.begin(), joint.residuals.begin(), joint.residuals.end());
  pullback.forward = half_of(joint.forward, inputs, outputs);
  pullback.backward = half_of(joint.backward, seeds, gradients);
  return pullback;
}

}  // namespace troupe::ir
