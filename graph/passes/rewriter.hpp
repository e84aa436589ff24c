#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/ir/copier.hpp"
#include "graph/ir/term.hpp"
#include "support/function_ref.hpp"

namespace troupe::ir {

/// The inputs of a node that a rule is putting together, each at its own position. A node's list
/// stops at its last input that is present, so nothing may be appended to it or counted from its
/// end.
class Operands {
 public:
  Operands(std::initializer_list<Edge*> edges) : edges_(edges) {}
  Operands(Edges edges) : edges_(std::move(edges)) {}

  /// Null for one that is absent.
  Edge* operator[](std::size_t position) const {
    return position < edges_.size() ? edges_[position] : nullptr;
  }
  /// Null makes it absent.
  void set(std::size_t position, Edge* edge) {
    if (position >= edges_.size()) edges_.resize(position + 1);
    edges_[position] = edge;
  }

 private:
  friend class Rewriter;

  Edges edges_;
};

/// Offers each node in turn to a rule, and applies the rule's patches. Use counts stay exact
/// throughout: a node whose outputs lose their last reader is dropped at once, and so on upstream.
class Rewriter {
 public:
  using Rule = FunctionRef<void(Node&, Rewriter&)>;

  /// Each node's types are inferred afresh before the rule sees it. It sees none that is fixed,
  /// or is bound to fail for its shapes.
  static void sweep(Graph& graph, Rule rule);
  /// The same, for a rule that must see those too.
  static void sweep_all(Graph& graph, Rule rule);

  Graph& graph() const { return graph_; }
  /// Writes ahead of the current node, under its name or another.
  Pen pen() const { return pen(current_->name); }
  Pen pen(std::string name) const { return {graph_, std::move(name), current_}; }

  /// Makes the current node compute the same outputs in another way.
  void replace(std::any op, Operands operands);
  void set_input(std::size_t index, Edge* edge);
  /// Makes every reader of `output`, which is the current node's, read `replacement`.
  void forward(Edge* output, Edge* replacement);
  /// Drops the current node, effects and all, in favour of a replacement for each of its outputs.
  /// Those of outputs that nothing reads may be null.
  void supersede(const Edges& replacements);

 private:
  explicit Rewriter(Graph& graph) : graph_(graph) {}

  void follow_forwarding(Edge*& edge) const;
  /// Takes back one use of each edge.
  void release(Edges edges);
  /// Marks `node` as dropped if nothing needs it, and says whether this call did.
  bool drop_if_unused(const Node& node);
  void erase_dropped();

  Graph& graph_;
  std::list<Node>::iterator current_;
  bool current_fits_ = true;
  std::unordered_map<const Edge*, Edge*> forwarded_;
  std::unordered_set<const Node*> dropped_;
};

}  // namespace troupe::ir
