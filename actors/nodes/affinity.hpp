#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace troupe::ir {
class CustomStates;
}

namespace troupe::actors {

class Replica;
class Line;

/// Where a subgraph's state is. Only the network's thread looks inside.
struct Home {
  /// Null once it has ended.
  Replica* replica;
  std::string why_gone{};
};

/// Names a stream that has a state of its own on workers. It is never 0.
using StreamId = std::uint64_t;

/// What a stream's requests share, for a model that has state.
struct Affinity {
  /// Where its requests take turns.
  std::shared_ptr<Line> line;
  /// By subgraph.
  std::map<std::size_t, std::shared_ptr<Home>> homes{};
  /// A stream with a state of its own has one of these: the state if it is here, or else its name,
  /// whose end tells the workers to drop it.
  std::shared_ptr<ir::CustomStates> state{};
  std::shared_ptr<const StreamId> id{};
};

}  // namespace troupe::actors
