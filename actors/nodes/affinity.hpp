#pragma once

#include <cstdint>
#include <map>
#include <memory>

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

}  // namespace troupe::actors
