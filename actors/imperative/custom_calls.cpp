// Imperative calls of custom operators, forward and backward.

#include "actors/imperative/custom_calls.hpp"

#include <algorithm>

#include "actors/imperative/cell.hpp"
#include "actors/imperative/operator_calls.hpp"
#include "graph/ops/custom.hpp"

namespace troupe {
namespace {

using ops::CustomNode;
using Form = CustomNode::Form;

/// Has each of the node's outputs that is also among `inputs` written in place.
void find_sharing(CustomNode& node, std::span<const Array> inputs, std::span<const Array> outputs) {
  node.written.resize(node.written_count());
  for (std::size_t index = 0; index < node.written.size(); ++index) {
    const auto shared = std::ranges::find_if(inputs, [&](const Array& input) {
      return input && ArrayAccess::same(input, outputs[index]);
    });
    if (shared != inputs.end() && node.written[index].request == WriteRequest::write) {
      node.written[index] = {WriteRequest::inplace,
                             static_cast<std::size_t>(shared - inputs.begin())};
    }
  }
}

/// Returns the operator's own outputs, and then the states and any object.
Arrays perform_forward(const actors::Call& call, Form form) {
  auto node = call.op.as<CustomNode>();
  const std::string& name = node.definition->name;
  const std::size_t input_count = node.argument_count() + node.state_count();
  require(call.inputs.size() == input_count, "{}: it has {} inputs, but needs {}", name,
          call.inputs.size(), input_count);
  require(call.outputs.size() == node.output_count(), "{}: it has {} outputs, but needs {}", name,
          call.outputs.size(), node.output_count());
  node.form = form;
  find_sharing(node, call.inputs.first(node.argument_count()), call.outputs);

  Arrays outputs(call.outputs.begin(), call.outputs.end());
  const std::span<const Array> states = call.inputs.last(node.state_count());
  outputs.insert(outputs.end(), states.begin(), states.end());
  if (form == Form::training_call) outputs.emplace_back();
  actors::perform({ir::custom_op(std::move(node)).with_options_of(call.op), call.inputs, outputs,
                   call.name, call.place});
  return outputs;
}

}  // namespace

void actors::perform_custom(const Call& call) {
  std::copy_n(perform_forward(call, Form::call).begin(), call.outputs.size(), call.outputs.begin());
}

struct CustomPass::Saved {
  ir::Op op;
  /// The arguments, the states and the outputs, with null for those that backward does not read.
  Arrays operands;
  Array object;
  std::vector<Type> argument_types;
};

CustomPass Operator::invoke_for_training() const {
  auto [op, inputs] = actors::prepare_call(*this);
  require(op.is<CustomNode>(), "{} is not a custom operator", op.def().name);
  const auto& node = op.as<CustomNode>();
  const auto types_of = [](std::span<const Array> arrays) {
    std::vector<Type> types;
    for (const Array& array : arrays) types.push_back({array.dtype(), array.shape()});
    return types;
  };
  // Backward must see these values, whatever is written to the arrays in between.
  for (std::size_t index = 0; index < std::min(inputs.size(), node.argument_count()); ++index) {
    if (inputs[index]) inputs[index] = actors::snapshot(inputs[index]);
  }
  CustomPass pass;
  pass.outputs_.resize(node.output_count());
  const Arrays results =
      perform_forward({op, inputs, pass.outputs_, {}, &place_}, Form::training_call);
  std::copy_n(results.begin(), node.output_count(), pass.outputs_.begin());

  CustomPass::Saved saved{op, inputs, results.back(),
                          types_of(std::span(inputs).first(node.argument_count()))};
  for (std::size_t index = 0; index < node.argument_count(); ++index) {
    if (!node.definition->depends_on(node.output_count() + index)) saved.operands[index] = {};
  }
  for (std::size_t index = 0; const Array& output : pass.outputs_) {
    const std::size_t number = node.output_count() + node.argument_count() + index++;
    saved.operands.push_back(node.definition->depends_on(number) ? actors::snapshot(output)
                                                                 : Array());
  }
  pass.saved_ = std::make_shared<CustomPass::Saved>(std::move(saved));
  return pass;
}

void CustomPass::backward(const Arrays& output_gradients,
                          const std::vector<Gradient>& gradients) const {
  require(saved_ != nullptr, "the pass holds no forward call");
  auto node = saved_->op.as<CustomNode>();
  const std::string name = node.definition->name + " backward";
  require(output_gradients.size() == node.output_count() ||
              (output_gradients.empty() && !node.properties().needs_output_gradients),
          "{}: it has {} output gradients, but needs {}", name, output_gradients.size(),
          node.output_count());
  require(gradients.size() == node.argument_count(), "{}: it has {} gradients, but needs {}", name,
          gradients.size(), node.argument_count());
  node.form = Form::backward;
  node.argument_types = saved_->argument_types;

  Arrays inputs = saved_->operands;
  for (std::size_t index = 0; index < node.output_count(); ++index) {
    const bool is_read = node.definition->depends_on(index) && !output_gradients.empty();
    const Array& given = inputs.emplace_back(is_read ? output_gradients[index] : Array());
    if (!is_read) continue;
    const Type type{given.dtype(), given.shape()};
    const Type wanted{outputs_[index].dtype(), outputs_[index].shape()};
    require(type == wanted, "{}: output gradient {} is {}, but must be {}", name, index, type,
            wanted);
  }
  Arrays outputs;
  for (const auto& [array, request] : gradients) {
    require(request != WriteRequest::inplace, "{}: only the runtime may choose inplace", name);
    require(array || request == WriteRequest::null, "{}: gradient {} is a null array", name,
            outputs.size());
    node.written.push_back({request, request == WriteRequest::add ? inputs.size() : 0});
    inputs.push_back(request == WriteRequest::add ? array : Array());
    outputs.push_back(request == WriteRequest::null ? Array() : array);
  }
  find_sharing(node, std::span(inputs).first(node.first_gradient()), outputs);
  const auto states =
      std::span(saved_->operands).subspan(node.argument_count(), node.state_count());
  outputs.insert(outputs.end(), states.begin(), states.end());
  inputs.push_back(outputs.emplace_back(saved_->object));
  actors::perform(
      {ir::custom_op(std::move(node)).with_options_of(saved_->op), inputs, outputs, name});
}

}  // namespace troupe
