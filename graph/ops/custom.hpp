#pragma once

#include "graph/custom/definition.hpp"
#include "graph/ir.hpp"

namespace troupe::ir {

/// An auxiliary state of a model. Nodes that were given the same constant share it.
struct ModelState {
  std::string name;
  ConstantPtr first;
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
///     form            inputs                                  outputs
///     in_model        arguments, states                       outputs
///     call            arguments, states                       outputs, states
///     training_call   arguments, states                       outputs, states, object
///     backward        arguments?, states, outputs?,           gradients, states, object
///                     output gradients?, gradients?, object
struct CustomNode {
  enum class Form : std::uint8_t { in_model, call, training_call, backward };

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
  /// For backward, which need not be given the arguments themselves.
  std::vector<Type> argument_types{};
  /// Null unless it is stateful, and a model has been compiled from it.
  std::shared_ptr<ir::CustomInstance> instance{};

  const CustomProperties& properties() const { return definition->properties; }
  std::size_t argument_count() const { return properties().arguments.size(); }
  std::size_t state_count() const { return properties().auxiliary_states.size(); }
  std::size_t output_count() const { return properties().outputs.size(); }
  std::size_t written_count() const {
    return form == Form::backward ? argument_count() : output_count();
  }

  // Among the inputs of backward.
  std::size_t first_output() const { return argument_count() + state_count(); }
  std::size_t first_output_gradient() const { return first_output() + output_count(); }
  std::size_t first_gradient() const { return first_output_gradient() + output_count(); }
};

}  // namespace troupe::ops

namespace troupe::ir {

/// An operator whose declaration is made for the node.
Op custom_op(ops::CustomNode node);

/// Throws unless each state of a node in a model is given as a constant.
void check_states(const Node& node);

}  // namespace troupe::ir
