#pragma once

// Whether the items of a batch stay apart in a graph. The graph is walked with the shapes of one
// item and with those of the batch, side by side, and the arithmetic on shapes is computed for
// both. The answer thus holds for any elements of these shapes, and needs no names of dimensions.

#include "graph/batching/axis_rules.hpp"
#include "graph/ir/control.hpp"
#include "graph/passes/passes.hpp"

namespace troupe::ir {

/// Follows the items of a batch from node to node. An obstacle passes on to whatever reads the
/// value, so one that reaches no output does no harm.
class ItemTracer {
 public:
  /// For a batch of `count` items, at least 2.
  ItemTracer(std::int64_t count, const Evaluator& evaluate) : count_(count), evaluate_(evaluate) {}

  /// Returns the graph's outputs. Those with a stacking hold just what each item gives alone.
  Pairings walk(const Graph& graph, Pairings inputs);

  /// If it is set, it sees each node's inputs, and may correct what was found for its outputs.
  std::function<void(const Graph&, const Node&, const Pairings&, Pairings&)> amend;
  /// A node whose effects would be those of the batch.
  std::optional<Obstacle> effect;
  /// Whether items pass through a custom operator, which is taken to keep them apart.
  bool is_assumed = false;

 private:
  Pairings through_operator(const Node& node, const Pairings& inputs);
  /// Sets one side of `outputs`. Returns nothing if the node cannot take these inputs.
  std::optional<Inference> infer(const Node& node, const Pairings& inputs, Fact Pairing::* side,
                                 Pairings& outputs) const;
  /// Says how an output of fixed shapes is stacked, or that it is shared. Returns false if neither.
  bool settle(const PairedNode& node, std::size_t index, Pairing& output);
  static std::optional<Stacking> stacking_through(const PairedNode& node, std::size_t index,
                                                  const Shape& shape, std::size_t axis);
  /// For a node that picks from the items' axis, at indices that follow from the shapes.
  std::optional<Stacking> stacking_of_picks(const PairedNode& node, const Pairing& output) const;

  // These are in item_tracer_control.cpp.

  Pairings through_branches(const Node& node, const Pairings& inputs);
  Pairings through_loop(const Node& node, const Pairings& inputs);
  /// Follows the body from its first arguments, until its states settle or its iterations end.
  Pairings through_iterations(const Node& node, const Pairings& inputs, Pairings arguments);
  /// The loop's outputs, from the body's last results. `rows` may be `dynamic`.
  Pairings with_stacks(const Node& node, Pairings results, std::int64_t rows);
  /// For a loop that has an iteration for each item.
  Pairings through_loop_over_items(const Node& node, const Pairings& inputs);
  /// The outputs of a control-flow node that cannot be followed.
  Pairings obstructed(const Node& node, const Obstacle& obstacle);

  const std::int64_t count_;
  const Evaluator& evaluate_;
};

}  // namespace troupe::ir
