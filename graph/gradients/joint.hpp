#pragma once

#include "graph/gradients/differentiation.hpp"

namespace troupe::ir {

/// A copy of a body with its gradient appended, which is then cut in two. The forward half has to
/// pass some of its values, the residuals, to the backward half.
class Joint {
 public:
  /// It wants the constants that `outer` does, if that is not null.
  Joint(const Graph& body, const Differentiation* outer);

  Edge* input(std::size_t index) const { return graph.inputs[index].edge; }
  Edge* output(std::size_t index) const { return graph.outputs[index].edge; }
  /// A new input, for the gradient of an output. Call `pass.spread` first.
  Edge* seed(std::size_t index);
  /// Says that the backward half can have this input without the forward half's help.
  void provide(const Edge* edge) { at_hand_.insert(edge); }

  /// Keeps what `results` need, and fills in the halves.
  void cut(const Edges& results);

  Graph graph;
  Differentiation pass;
  std::vector<const Node*> forward;
  std::vector<const Node*> backward;
  Edges residuals;

 private:
  const Node* const last_forward_;
  std::unordered_set<const Edge*> at_hand_;
};

/// Whether it is a plain tensor, which a loop can stack if its shape stays the same.
bool is_stackable(const Type& type);

// A tape holds values of any kind and shape.

Term new_tape(Pen& pen);
Term recorded(Term tape, Term value);
Term recalled(Term tape, Term position, const Type& type);

}  // namespace troupe::ir
