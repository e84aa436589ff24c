#pragma once

#include "graph/custom/definition.hpp"
#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// An auxiliary state of a model. Nodes that were given the same constant share it.
struct ModelState {
  std::string name;
  ConstantPtr first;
  Device device;
  /// Null until a node has run.
  Tensor value{};
};

/// What lasts between the calls of one node of one model.
struct CustomInstance {
  std::shared_ptr<CustomOperator> object;
  std::vector<std::shared_ptr<ModelState>> states;
};

}  // namespace troupe::ir

namespace troupe::ops {

/// A node of a custom operator. Outside a model, whatever lasts comes in and goes out as a value.
///
///     form                inputs                                  outputs
///     in_model            arguments, states                       outputs
///     call                arguments, states                       outputs, states
///     training_in_model   arguments, states                       outputs, object*
///     training_call       arguments, states                       outputs, states, object
///     backward_in_model   arguments?, states, outputs?,           gradients
///                         output gradients?, shapes, object*
///     backward            arguments?, states, outputs?,           gradients, states, object
///                         output gradients?, gradients?, object
///
/// The starred ones are there only if the operator has objects. `shapes` are tensors of the types
/// of the arguments, whose elements are not read.
struct CustomNode {
  enum class Form : std::uint8_t {
    in_model,
    call,
    training_in_model,
    training_call,
    backward_in_model,
    backward,
  };

  /// How an output or a gradient is written.
  struct Written {
    WriteRequest request = WriteRequest::write;
    /// For `inplace` and `add`, the input whose memory it is.
    std::size_t starts_as = 0;
  };

  std::shared_ptr<const ir::CustomDefinition> definition{};
  Form form = Form::in_model;
  /// Empty if all are plainly written.
  std::vector<Written> written{};
  /// For an imperative backward, which need not be given the arguments themselves.
  std::vector<Type> argument_types{};
  /// Null unless it is stateful, and a model has been compiled from it.
  std::shared_ptr<ir::CustomInstance> instance{};
  /// Whether each call in a model makes an object, since several may come before their backwards.
  bool has_fresh_objects = false;

  bool is_in_model() const {
    return form == Form::in_model || form == Form::training_in_model ||
           form == Form::backward_in_model;
  }
  bool is_training() const { return form >= Form::training_in_model; }
  bool is_backward() const { return form >= Form::backward_in_model; }

  const CustomProperties& properties() const { return definition->properties; }
  std::size_t argument_count() const { return properties().arguments.size(); }
  std::size_t state_count() const { return properties().auxiliary_states.size(); }
  std::size_t output_count() const { return properties().outputs.size(); }
  std::size_t written_count() const { return is_backward() ? argument_count() : output_count(); }

  // Among the inputs of backward.
  std::size_t first_output() const { return argument_count() + state_count(); }
  std::size_t first_output_gradient() const { return first_output() + output_count(); }
  std::size_t first_gradient() const { return first_output_gradient() + output_count(); }
};

constexpr CustomNode::Form last_of(CustomNode::Form /*any*/) { return CustomNode::Form::backward; }

}  // namespace troupe::ops

namespace troupe::ir {

/// An operator whose declaration is made for the node.
Op custom_op(ops::CustomNode node);

/// Those of a backward node's gradients.
std::vector<Type> gradient_types(const ops::CustomNode& node,
                                 FunctionRef<Type(std::size_t)> input_type);

/// Throws `unsupported` unless the node has a gradient.
void require_backward(const ops::CustomNode& node);

/// Throws unless each state of a node in a model is given as a constant.
void check_states(const Node& node);

}  // namespace troupe::ir
