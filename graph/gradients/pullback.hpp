#pragma once

#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// A graph and its gradient, as two graphs that run at different times.
struct Pullback {
  /// The graph's inputs to its outputs, and then the residuals.
  Graph forward{""};
  /// (residuals, the gradient of each output in `seeded`) to that of each input in `reached`.
  Graph backward{""};
  std::vector<std::size_t> seeded;
  std::vector<std::size_t> reached;
};

/// `wanted` says for each input whether it is to have a gradient.
Pullback make_pullback(const Graph& graph, const std::vector<bool>& wanted);

}  // namespace troupe::ir
