#pragma once

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// Makes a new graph from an old one, a node at a time. Unlike a `Rewriter`, it can change the
/// order of nodes and the types of values, and drops nothing of its own accord.
class Rebuilder {
 public:
  /// The new graph starts with the same inputs.
  explicit Rebuilder(const Graph& source);

  Graph& graph() { return graph_; }

  /// What an old edge has become. Null stays null.
  Edge* operator[](const Edge* old);
  Edges operator[](const Edges& old);
  void bind(const Edge* old, Edge* fresh);

  /// Adds a node with the name, the placement and the outputs of `old`.
  Node& add(const Node& old, Op op, Edges inputs);
  /// Adds a node that computes one value from `inputs`, and is named after the first.
  Edge* derive(std::any op, Edges inputs, std::string_view suffix,
               Placement placement = Placement::host);

  /// Gives the new graph the old one's ports, with these edges.
  Graph finish(const Edges& outputs) &&;

 private:
  const Graph& source_;
  Graph graph_;
  Edges counterparts_;
};

/// The edges of a graph's outputs.
Edges results_of(const Graph& graph);

}  // namespace troupe::ir
