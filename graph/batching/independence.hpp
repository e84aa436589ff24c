#pragma once

// Whether the items of a batch stay apart in a graph. The graph is walked with the shapes of one
// item and with those of the batch, side by side, and the arithmetic on shapes is computed for
// both. The answer thus holds for any elements of these shapes, and needs no names of dimensions.

#include "graph/batching/pairing.hpp"
#include "graph/passes/passes.hpp"

namespace troupe::ir {

struct Independence {
  /// Those with a stacking hold just what each item gives alone.
  Pairings outputs;
  /// A node whose effects would be those of the batch.
  std::optional<Obstacle> effect{};
  /// Whether items pass through a custom operator, which is taken to keep them apart.
  bool is_assumed = false;
};

/// `inputs` has an entry for each of the graph's, for a batch of `count` items, at least 2.
Independence trace_items(const Graph& graph, Pairings inputs, std::int64_t count,
                         const Evaluator& evaluate);

/// Such as `Softmax "scores" may mix the items`.
std::string to_string(const Obstacle& obstacle);

}  // namespace troupe::ir
