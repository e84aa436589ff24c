#pragma once

#include "graph/cluster/costs.hpp"

namespace troupe::ir {

/// Works out what a graph's nodes cost, from runs of a stand-in for it that has no effects.
class Rehearsal {
 public:
  /// Zeros take the place of what nodes with effects would give.
  Graph stand_in_for(const Graph& original);

  /// Counts one run of the stand-in's node of this name.
  void note(std::string_view name, const NodeCost& cost);
  /// Ends a pass through the graph. A node costs its mean in the pass where that was least.
  void end_pass();
  /// Of the original's nodes.
  Costs costs() const;

 private:
  struct Tally {
    const Node* original;
    NodeCost sum{};
    int runs = 0;
    std::optional<NodeCost> least{};
  };

  /// The name of each node of the stand-in ends in its number here.
  std::vector<Tally> tallies_;
};

}  // namespace troupe::ir
