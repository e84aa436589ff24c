#pragma once

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// How many outputs of each kind a step of training has, in their order. See `TrainingStep`.
struct Teamwork {
  std::size_t outputs;
  std::size_t changes;
  std::size_t variables;
};

/// An output that is an input of the next call.
struct Carry {
  std::size_t output;
  std::size_t input;
};

/// How a value gets from the shard that makes it to a later one.
enum class Passage : std::uint8_t {
  sent,
  /// Sent in 16 bits.
  narrowed,
  /// The later shard computes it too.
  repeated,
};

/// The body of a Remote node, and what is needed to lay it out over workers.
struct Subgraph {
  std::shared_ptr<const Graph> graph{};
  /// For each node, its time on one thread, and for each edge, how many of its bytes would travel.
  std::vector<double> seconds{};
  std::vector<double> bytes{};
  /// Whether each worker has a whole replica.
  bool is_replicated = false;
  /// Otherwise, over what part of the workers it is worth splitting.
  double share = 0;
  /// Whether it is split that widely even if that is slower, and whether its times are guesses.
  bool takes_all = false;
  bool is_guessed = false;
  /// Effects happen in order and states are shared, so a replica that has either is in one shard.
  bool has_effects = false;
  bool has_state = false;
  /// For a step of training, of which every worker runs the whole for each call.
  std::optional<Teamwork> team{};

  /// The carried values of its loop that nothing else reads or writes. They stay on the workers.
  std::vector<Carry> carries{};
  /// The inputs that are the same in every iteration of its loop. They are sent once.
  std::vector<std::size_t> captures{};
  /// The model's inputs that only it reads, and the outputs that nothing reads after it, each with
  /// its own number for them.
  std::map<std::size_t, std::size_t> model_inputs{};
  std::map<std::size_t, std::size_t> model_outputs{};

  /// For each edge. If it is empty, all are sent.
  std::vector<Passage> passages{};
  /// For each node, whether a cut before it would have a cache travel. It may be empty too.
  std::vector<bool> cuts_cache{};

  Passage passage_of(const Edge& edge) const {
    return passages.empty() ? Passage::sent : passages[edge.id];
  }
};

/// What `ModelPart::portion` and `inspect` call it.
inline std::string name_of_subgraph(std::size_t number) {
  return "portion " + std::to_string(number);
}

}  // namespace troupe::ir
