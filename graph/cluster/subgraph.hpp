#pragma once

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// How many outputs of each kind a step of training has, in their order. See `TrainingStep`.
struct Teamwork {
  std::size_t outputs;
  std::size_t changes;
  std::size_t variables;
};

/// The body of a Remote node, and what is needed to lay it out over workers.
struct Subgraph {
  std::shared_ptr<const Graph> graph{};
  /// For each node, its time on one thread, and for each edge, its size.
  std::vector<double> seconds{};
  std::vector<double> bytes{};
  /// Whether each worker has a whole replica.
  bool is_replicated = false;
  /// Otherwise, over how many workers it is worth splitting.
  std::size_t width = 1;
  /// Effects happen in order and states are shared, so a replica that has either is in one shard.
  bool has_effects = false;
  bool has_state = false;
  /// For a step of training, of which every worker runs the whole for each call.
  std::optional<Teamwork> team{};
};

/// What `ModelPart::portion` and `inspect` call it.
inline std::string name_of_subgraph(std::size_t number) {
  return "portion " + std::to_string(number);
}

}  // namespace troupe::ir
