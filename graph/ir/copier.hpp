#pragma once

#include <any>
#include <memory>
#include <span>

#include "graph/ir/body.hpp"
#include "support/scratch_map.hpp"

namespace troupe::ir {

/// Copies nodes of one graph into another, and remembers what each old edge has become. On the way,
/// a node may be left out, moved, or given another operator and other inputs.
class Copier {
 public:
  /// Writes a new graph, which starts with the inputs of `source` and ends with `finish`.
  explicit Copier(const Graph& source);
  /// Writes where `pen` does. The pen's name goes in front of each node's.
  explicit Copier(Pen pen) : pen_(std::move(pen)) {}
  /// Writes a body. With `outer`, which writes the graph around it, an edge that is not bound is
  /// captured from there.
  explicit Copier(Body& body, Copier* outer = nullptr)
      : pen_{body.graph()}, body_(&body), outer_(outer) {}

  Graph& graph() const { return pen_.graph; }

  void bind(const Edge* old, Edge* fresh) { counterparts_[old->id] = fresh; }
  /// Has `results` stand for the outputs of `old`, and take their names.
  void bind(const Node& old, const Edges& results);
  bool is_bound(const Edge* old) const { return counterparts_.contains(old->id); }
  /// What an edge has become. A constant is copied when it is first needed, and null stays null.
  Edge* operator[](const Edge* old);
  Edges operator[](const Edges& old);

  Node& copy(const Node& old) { return copy(old, old.op, (*this)[old.inputs]); }
  /// Adds a node with the name, the placement and the outputs of `old`.
  Node& copy(const Node& old, Op op, Edges inputs);
  void copy(std::span<const Node* const> nodes);
  /// Copies every node of `callee`, reading `arguments`, and returns what its outputs became.
  Edges splice(const Graph& callee, std::span<Edge* const> arguments);
  /// Copies `nodes` into a body, and adds one node of `op` that runs it in their place.
  Node& outline(std::span<const Node* const> nodes, std::any op, std::string name);

  /// Adds a node that computes one value from `inputs`, and is named after the first.
  Edge* derive(std::any op, Edges inputs, std::string_view suffix,
               Placement placement = Placement::host) const;

  /// Gives the new graph the outputs of its source, or other edges for the same ports.
  Graph finish() && { return std::move(*this).finish((*this)[results_of(*source_)]); }
  Graph finish(const Edges& outputs) &&;

 private:
  /// Both are null unless it writes a new graph.
  const Graph* source_ = nullptr;
  std::unique_ptr<Graph> own_;
  Pen pen_;
  Body* body_ = nullptr;
  Copier* outer_ = nullptr;
  /// By the old edge's id. It is sparse, since one large graph may be cut into many small bodies.
  ScratchMap<std::size_t, Edge*> counterparts_{source_ != nullptr ? source_->edges.size() : 0};
};

/// Gives each control-flow node copies of its bodies, as `pass` leaves them.
void rewrite_bodies(Graph& graph, FunctionRef<void(Graph&)> pass);

}  // namespace troupe::ir
