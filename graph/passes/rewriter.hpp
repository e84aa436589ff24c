#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/ir.hpp"
#include "messaging/function_ref.hpp"

namespace troupe::ir {

/// Offers each node in turn to a rule, and applies the rule's patches. Use counts stay exact
/// throughout: a node whose outputs lose their last reader is dropped at once, and so on upstream.
class Rewriter {
 public:
  using Rule = FunctionRef<void(Node&, Rewriter&)>;

  /// Each node's types are inferred afresh before the rule sees it.
  static void sweep(Graph& graph, Rule rule);

  Edge* constant(ConstantPtr value, std::string name = {});
  Edge* constant(const Tensor& value) { return constant(make_constant(value)); }

  /// Adds a node ahead of the current one, and returns its output.
  Edge* insert(std::any op, Edges inputs, std::string name = {});
  /// Makes the current node compute the same outputs in another way.
  void replace(std::any op, Edges inputs);
  void set_input(std::size_t index, Edge* edge);
  /// Makes every reader of `output`, which is the current node's, read `replacement`.
  void forward(Edge* output, Edge* replacement);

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
  std::unordered_map<const Edge*, Edge*> forwarded_;
  std::unordered_set<const Node*> dropped_;
};

}  // namespace troupe::ir
