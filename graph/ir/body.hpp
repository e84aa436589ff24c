#pragma once

// Building the bodies of control-flow nodes, for the builder, importers and passes alike.

#include <unordered_map>

#include "graph/ir/control.hpp"
#include "graph/ir/pen.hpp"

namespace troupe::ir {

/// A control-flow node that is ready to be added to a graph.
struct ControlNode {
  Op op;
  Edges inputs;
  std::size_t output_count;

  /// Throws if its bodies would then lie deeper than `deepest_nesting`.
  Edges add_to(const Pen& pen) const;
};

/// Throws `unsupported` if bodies may not lie `depth` deep. `node` is the one that has them.
void check_nesting(int depth, std::string_view node);

/// Throws `unsupported` if a graph may not have so many nodes.
void check_node_count(std::size_t count);

/// A body under construction. Give it its own inputs first, and then let it capture.
class Body {
 public:
  /// For a branch.
  explicit Body(const Graph& outer);
  /// For a loop, whose node has these inputs of its own. It adds the body's: the index, the carried
  /// values and the slices. Carried values that may change shape have none until `to_loop`.
  Body(const Graph& outer, const ops::Loop& loop, const Edges& own_inputs);

  /// For a loop that an importer puts inside a body of its own making. It captures through that
  /// one, so `capture` takes edges of the graph around both.
  Body(Body& between, const ops::Loop& loop, const Edges& own_inputs);

  Graph& graph() { return graph_; }
  /// The inputs that are not captured.
  const Edges& parameters() const { return parameters_; }

  /// What an edge of the graph just outside is in here. Constants are copied in, to be folded and
  /// packed like any other.
  Edge* capture(Edge* outer);
  Edges capture(std::span<Edge* const> outer);
  void add_output(Edge* edge);
  void add_outputs(std::span<Edge* const> edges);

  /// Makes the body's types as narrow as holds for every iteration.
  ControlNode to_loop(const ops::Loop& loop, Edges own_inputs) &&;
  static ControlNode to_if(Edge* condition, Body then, Body otherwise);

  /// Drops the captures that nothing reads, and appends the outer edges of the rest to `captured`.
  std::shared_ptr<Graph> close(Edges& captured) &&;

 private:
  Graph graph_;
  Body* between_ = nullptr;
  Edges parameters_;
  /// The outer edge of each input after the parameters.
  Edges captured_;
  std::unordered_map<const Edge*, Edge*> counterparts_;
};

}  // namespace troupe::ir
