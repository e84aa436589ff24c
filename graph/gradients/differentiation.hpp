#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/ir/term.hpp"

namespace troupe::ir {

/// Tells values apart. A constant is the same one wherever it is used, in bodies too.
inline const void* identity_of(const Edge* edge) {
  return edge->constant ? static_cast<const void*>(edge->constant.get()) : edge;
}

/// Takes gradients back through the nodes of a graph, by appending nodes to it. Unless it is kept,
/// all that it did is undone when it is destroyed.
class Differentiation {
 public:
  /// It goes back as far as the graph's first node, or else to the one after `boundary`. With an
  /// `outer` one, it wants the constants that that does.
  explicit Differentiation(Graph& graph, const Differentiation* outer = nullptr,
                           const Node* boundary = nullptr);
  Differentiation(const Differentiation&) = delete;
  Differentiation& operator=(const Differentiation&) = delete;
  ~Differentiation();

  /// Asks for the gradient of a value.
  void want(const Edge* edge);
  /// Finds the values that depend on those that are wanted.
  void spread();
  bool varies(const Edge* edge) const;
  /// The wanted constants inside the bodies of `op`.
  std::vector<ConstantPtr> constants_in(const Op& op) const;

  /// Adds to the gradient of a value, unless `term` is null.
  void add(const Edge* edge, Term term);
  /// Call once. It ends by having added to the gradient of each wanted value that has one.
  void run();

  /// What has been added to it.
  Terms terms_of(const void* identity) const;
  /// Their sum, or null if there are none.
  Term gradient_of(const void* identity);

  /// Has a node that has been passed do more. A null among `outputs` becomes a new edge.
  void extend(Node& node, Op op, Edges inputs, Edges outputs);
  /// Keeps the new nodes that these values need.
  void keep(const Edges& results);
  /// Keeps them all, for an outer differentiation of the same graph to sort out.
  void hand_over() { is_settled_ = true; }

  Pen pen;
  /// Whether a node may run several times before its gradient does.
  bool is_in_loop = false;

 private:
  /// Whether its outputs change with a value that is wanted.
  bool passes_on(const Node& node) const;
  void pass_back(Node& node);
  void drop_unused_nodes() noexcept;

  const std::size_t first_new_edge_;
  /// Those that it goes back through.
  std::vector<Node*> nodes_;
  std::unordered_set<const void*> varied_;
  std::unordered_set<const Constant*> constants_;
  std::unordered_map<const void*, Terms> terms_;
  /// Each node that was extended, with what it was before.
  std::vector<std::pair<Node*, Node>> extended_;
  bool is_settled_ = false;
};

/// Null if there are none.
Term sum_of(const Terms& terms);

}  // namespace troupe::ir
