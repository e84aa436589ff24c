// An operator that is defined by others becomes their nodes when it is added. It then has their
// gradients and devices, and every pass and the ONNX exporter understand it. One that has a shape
// rule too is deferred: it becomes them when the graph is compiled.
#pragma once

#include "graph/ir/term.hpp"

namespace troupe::ir {

/// What a definition sees. The number and the dtypes of the inputs have been checked.
class Expansion {
 public:
  Expansion(Pen& writer, const Op& op, Terms given, std::size_t outputs)
      : pen(writer), inputs(std::move(given)), output_count(outputs), op_(op) {}

  template <class T>
  const T& op() const {
    return op_.as<T>();
  }
  /// Null for one that is left out.
  Term input(std::size_t index = 0) const { return index < inputs.size() ? inputs[index] : Term(); }

  Pen& pen;
  const Terms inputs;
  /// The definition may give more.
  const std::size_t output_count;

 private:
  const Op& op_;
};

/// Adds the nodes of a definition. Its outputs are always those of new nodes.
Edges expand(Pen pen, const Op& op, const Edges& given, std::size_t output_count);

}  // namespace troupe::ir
