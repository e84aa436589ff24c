// The gradient of a custom node is a node that calls its backward, and reads only what that
// declares.

#include "graph/custom/node.hpp"

#include "graph/gradients/backward.hpp"

namespace troupe::ir {

Terms custom_gradient(Backward& node) {
  using Form = ops::CustomNode::Form;
  auto custom = node.op<ops::CustomNode>();
  const CustomProperties& properties = custom.properties();
  require_backward(custom);
  const std::size_t outputs = custom.output_count();
  const std::size_t arguments = custom.argument_count();

  custom.form = Form::training_in_model;
  custom.has_fresh_objects |= node.pass.is_in_loop;
  Edges results = node.node.outputs;
  results.resize(outputs + (properties.create ? 1 : 0));
  node.pass.extend(node.node, custom_op(custom), node.node.inputs, std::move(results));

  const auto reads = [&](std::size_t tensor) { return custom.definition->depends_on(tensor); };
  Terms inputs;
  for (std::size_t index = 0; index < node.input_count(); ++index) {
    inputs.push_back(index >= arguments || reads(outputs + index) ? node.input(index) : Term());
  }
  for (std::size_t index = 0; index < outputs; ++index) {
    inputs.push_back(reads(outputs + arguments + index) ? node.output(index) : Term());
  }
  for (std::size_t index = 0; index < outputs; ++index) {
    inputs.push_back(reads(index) ? node.gradient(index) : Term());
  }
  for (std::size_t index = 0; index < arguments; ++index)
    inputs.push_back(node.input(index).zeros());
  if (properties.create) inputs.push_back(node.pass.pen(node.node.outputs.back()));

  custom.form = Form::backward_in_model;
  custom.written.clear();
  return node.pass.pen.add(custom_op(std::move(custom)).with_options_of(node.node.op), inputs,
                           arguments);
}

}  // namespace troupe::ir
