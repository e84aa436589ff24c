#pragma once

#include "graph/gradients/differentiation.hpp"
#include "support/function_ref.hpp"

namespace troupe::ir {

/// What an operator's gradient rule sees of a node.
///
/// A rule gives a term for each input, in order: null for zero, and it may leave off the last ones.
/// What is not wanted is dropped afterwards. Terms are cast to their inputs' dtypes, and those of
/// an elementwise operator are summed to their shapes.
class Backward {
 public:
  Backward(Differentiation& differentiation, Node& of)
      : pass(differentiation), node(of), inputs_(of.inputs), outputs_(of.outputs) {}

  template <class T>
  const T& op() const {
    return node.op.as<T>();
  }
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return outputs_.size(); }

  /// Null for one that is left out.
  Term input(std::size_t index = 0) const;
  Term output(std::size_t index = 0) const { return pass.pen(outputs_[index]); }
  bool wants(std::size_t index) const { return pass.varies(input(index).edge()); }

  /// Of an output, dense, and zeros if it has none.
  Term gradient(std::size_t index = 0) const;
  /// The same as it is stored, or null.
  Term stored_gradient(std::size_t index = 0) const;

  /// An optional output, which the node is given if it lacks it.
  Term optional_output(std::size_t index);
  /// For a rule that only says what the operator is. `define` computes the outputs anew.
  Terms through(FunctionRef<Terms()> define) const;
  /// For an operator that only moves the elements of its first input. It finds out where each goes,
  /// by moving their positions with the same `settings`.
  Terms by_tracing(Terms settings) const;

  Differentiation& pass;
  Node& node;

 private:
  /// As they were before the node was extended.
  const Edges inputs_;
  const Edges outputs_;
};

/// The rule of an operator whose output has the elements of its first input, in the same order.
Terms same_elements(Backward& node);

/// The rule of a deferred operator.
Terms gradient_of_definition(Backward& node);

// The rules of control flow.
Terms branch_gradient(Backward& node);
Terms loop_gradient(Backward& node);

}  // namespace troupe::ir
