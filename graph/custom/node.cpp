#include "graph/custom/node.hpp"

#include <algorithm>

#include "graph/custom/inference.hpp"
#include "graph/gradients/backward.hpp"
#include "graph/ir/key.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

using ops::CustomNode;
using Form = CustomNode::Form;

std::vector<Type> forward_types(const Inference& node) {
  const auto& custom = node.op<CustomNode>();
  std::vector<Type> inputs;
  for (std::size_t input = 0; input < node.input_count(); ++input) {
    const bool may_be_sparse = custom.properties().infer_storage && input < custom.argument_count();
    if (!may_be_sparse || node.storage(input) == Storage::dense) node.require_tensor(input);
    inputs.push_back(node.type(input));
  }
  std::vector<Type> outputs = infer_custom(*custom.definition, inputs).outputs;
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    require(!is_unknown(outputs[output]) || std::ranges::any_of(inputs, is_unknown),
            "its infer_dtypes must give a dtype to {}",
            in_quotes(custom.properties().outputs[output]));
  }
  return outputs;
}

void custom_types(Inference& node) {
  const auto& custom = node.op<CustomNode>();
  std::vector<Type> types =
      custom.is_backward()
          ? gradient_types(custom, [&](std::size_t input) { return node.type(input); })
          : forward_types(node);
  for (std::size_t state = 0; state < custom.state_count() && !custom.is_in_model(); ++state) {
    types.push_back(node.type(custom.argument_count() + state));
  }
  types.push_back({.kind = Value::Kind::object});
  for (std::size_t output = 0; output < node.output_count(); ++output) {
    node.set_type(output, types[output]);
  }
}

/// It is a node that calls the operator's backward, and reads only what that declares.
Terms custom_gradient(Backward& node) {
  auto custom = node.op<CustomNode>();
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
  const Op backward = custom_op(std::move(custom)).with_options_of(node.node.op);
  return node.pass.pen(node.pass.pen.add(backward, edges_of(inputs), arguments));
}

void identify_custom(const Op& op, Key& key) {
  const auto& node = op.as<CustomNode>();
  key.add(nullptr);  // No built-in operator's key starts so.
  key.add(node.definition->registration);
  key.add(node.definition->parameters.size());
  for (const auto& [name, value] : node.definition->parameters) {
    key.add(name);
    key.add(value);
  }
  key.add(node.form);
  key.add(node.has_fresh_objects);
  for (const ops::CustomNode::Written& written : node.written) {
    key.add(written.request);
    key.add(written.starts_as);
  }
  for (const Type& type : node.argument_types) key.add(type);
}

void declare(std::vector<Operand>& operands, const std::vector<std::string>& names,
             Operand::Arity arity = Operand::Arity::required) {
  for (const std::string& name : names) operands.push_back({name, dtypes::all, arity});
}

}  // namespace

std::vector<Type> gradient_types(const CustomNode& node,
                                 FunctionRef<Type(std::size_t)> input_type) {
  const std::vector<Storage>& storage = node.properties().gradient_storage;
  std::vector<Type> types;
  for (std::size_t index = 0; index < node.argument_count(); ++index) {
    const Type like =
        node.is_in_model() ? input_type(node.first_gradient() + index) : node.argument_types[index];
    types.push_back(
        {like.dtype, like.shape, storage.empty() ? Value::Kind::tensor : kind_of(storage[index])});
  }
  return types;
}

Op custom_op(CustomNode node) {
  using enum Operand::Arity;
  const CustomProperties& properties = node.properties();
  const bool is_backward = node.is_backward();
  const auto def = std::make_shared<OpDef>(
      OpDef{node.definition->name, properties.description, CustomNode{}, nullptr});
  def->types = custom_types;
  def->gradient = custom_gradient;
  def->identify = identify_custom;
  def->parameters = &node.definition->parameters;
  def->traits = {.effectful = properties.has_effects || properties.outputs.empty() ||
                              node.definition->is_stateful(),
                 .opaque = true};

  declare(def->inputs, properties.arguments, is_backward ? optional : required);
  declare(def->inputs, properties.auxiliary_states);
  declare(def->outputs, is_backward ? properties.arguments : properties.outputs);
  if (!node.is_in_model()) declare(def->outputs, properties.auxiliary_states);
  const Operand object{"object", dtypes::all, required};
  if (is_backward) {
    declare(def->inputs, properties.outputs, optional);
    def->inputs.insert(def->inputs.end(), node.output_count(),
                       {"output gradient", dtypes::all, optional});
    def->inputs.insert(def->inputs.end(), node.argument_count(),
                       {"gradient", dtypes::all, node.is_in_model() ? required : optional});
  }
  if (node.is_training() && (properties.create || !node.is_in_model())) {
    if (is_backward) def->inputs.push_back(object);
    if (node.form != Form::backward_in_model) def->outputs.push_back(object);
  }
  return {def, std::move(node)};
}

void require_backward(const CustomNode& node) {
  if (node.is_backward() || (!node.properties().backward && !node.properties().create)) {
    fail(ErrorCode::unsupported, "{} has no gradient, since it has no backward",
         node.definition->name + (node.is_backward() ? "'s backward" : ""));
  }
}

void check_states(const Node& node) {
  const auto& custom = node.op.as<CustomNode>();
  for (std::size_t state = 0; state < custom.state_count(); ++state) {
    require(!custom.is_in_model() || node.inputs[custom.argument_count() + state]->constant,
            "state {} must be a constant, which gives its first value",
            in_quotes(custom.properties().auxiliary_states[state]));
  }
}

}  // namespace troupe::ir
