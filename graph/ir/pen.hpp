#pragma once

#include <list>
#include <string>
#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

using Terms = std::vector<Term>;

/// Writes nodes into a graph. Every node is added through one, whether by the builder, an importer,
/// a gradient rule or a pass. `Term` is its shorthand for formulas.
///
///     Pen pen{graph, "scale"};
///     Edge* sum = pen.add(Op(ops::Add{}), {a, b}).front();
///     Term half = pen(sum) / 2;
struct Pen {
  Graph& graph;
  /// Of the nodes. One is made up for each if this is empty.
  std::string name{};
  std::list<Node>::iterator before = graph.nodes.end();
  Placement placement = Placement::host;

  /// Checks a node, infers its types and returns its outputs. If that throws, the graph is
  /// unchanged. An operator that has a definition becomes the nodes of that, unless it is deferred,
  /// and an error may leave some of those behind.
  Edges add(Op op, Edges inputs, std::size_t output_count = 1) const;

  /// Null for a null edge. The pen must outlive its terms.
  Term operator()(Edge* edge);
  Terms operator()(const Edges& edges);
  Term constant(const Tensor& value);
};

}  // namespace troupe::ir
