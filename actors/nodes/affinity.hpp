#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "graph/cluster/subgraph.hpp"

namespace troupe::ir {
class CustomStates;
}

namespace troupe::actors {

struct Home;
class Line;

/// Names a stream that has a state of its own on workers. It is never 0.
using StreamId = std::uint64_t;

/// What a stream's requests share, for a model that has state.
struct Affinity {
  /// Where its requests take turns.
  std::shared_ptr<Line> line;
  /// Where its state is on workers, by subgraph.
  std::map<std::size_t, std::shared_ptr<Home>> homes{};
  /// A stream with a state of its own has one of these: the state if it is here, or else its name,
  /// whose end tells the workers to drop it.
  std::shared_ptr<ir::CustomStates> state{};
  std::shared_ptr<const StreamId> id{};
};

/// What the Remote nodes of one request share.
struct RemoteScope {
  /// A tensor that a loop reads in every iteration, and what stands for it on the workers.
  struct Capture {
    Tensor original;
    Tensor resident;
  };

  /// The model's outputs that a stream will feed back to it.
  std::vector<ir::Carry> feedback;
  std::mutex mutex;
  /// By subgraph and input.
  std::map<std::pair<std::size_t, std::size_t>, Capture> captures;
};

}  // namespace troupe::actors
