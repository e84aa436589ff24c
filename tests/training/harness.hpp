#pragma once

// Holds gradients to finite differences.

#include "tests/support/programming.hpp"

namespace troupe::test {

/// Writes a function of its inputs into a graph. It must work for float32 and for float64.
using Function = std::function<Symbols(Graph&, const Symbols&)>;

/// The function of one node. Its inputs that are not floats are constants.
Function node_of(std::any op, std::size_t outputs = 1);

/// The gradient of a random weighting of the outputs for each input of floats, by central
/// differences in float64. Other inputs get null.
struct Differences {
  Differences(const Function& function, const std::vector<Tensor>& inputs);

  /// The weighting of each output, or null for one that is not of floats.
  std::vector<Tensor> seeds;
  std::vector<Tensor> gradients;
};

/// Compares them with Troupe's: in both precisions, with shapes fixed and open, optimised and not,
/// after saving and loading, and on each GPU, real or simulated.
void check_gradients(const Function& function, const std::vector<Tensor>& inputs);

/// A scalar with the dtype of `like`.
Symbol scalar_like(Graph& graph, Symbol like, double value);

/// Uniform from `low` to `high`.
Tensor uniform(const Shape& shape, float low, float high);

/// A dense tensor, whatever the storage of `value`.
Tensor dense_of(const Value& value);

}  // namespace troupe::test
