#include "graph/custom/node.hpp"

#include <algorithm>

#include "graph/custom/inference.hpp"
#include "graph/ops/family.hpp"
#include "messaging/tensor/sparse.hpp"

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
