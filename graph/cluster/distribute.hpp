#pragma once

// Deciding which nodes workers run. That is settled once. Which worker runs them is not.

#include "graph/cluster/costs.hpp"
#include "graph/cluster/subgraph.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {

/// Gives each node that `options` pins the number of its pin. Throws unless every name in the pins
/// and among the loops to spread is that of such a node.
void apply_pins(Graph& graph, const CompileOptions& options);

struct Distribution {
  /// What the client runs: Remote nodes, the loops and branches around them, and callbacks.
  Graph graph;
  std::vector<Subgraph> subgraphs;
  /// For each input, whether only workers read it, so that it may be a tensor which they hold.
  std::vector<bool> takes_residents{};
};

Distribution distribute(const Graph& graph, const Costs& costs, const CompileOptions& options,
                        const Capacities& workers);

}  // namespace troupe::ir
