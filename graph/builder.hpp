#pragma once

#include "graph/ir.hpp"
#include "troupe/graph.hpp"

namespace troupe {

/// Crosses between the public builder and the graph inside it.
struct GraphAccess {
  static const ir::Graph& ir(const Graph& graph);
  static Graph wrap(ir::Graph ir);

  static Symbol symbol(const Graph& graph, const ir::Edge& edge);
  /// Null for a default symbol. Throws for one of another graph.
  static ir::Edge* edge(const Graph& graph, Symbol symbol);
  static Graph::State& state(const Graph& graph);
};

}  // namespace troupe
