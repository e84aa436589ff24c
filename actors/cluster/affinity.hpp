#pragma once

#include <map>
#include <memory>
#include <string>

namespace troupe::actors {

class Copy;
class Line;

/// Where a portion's state is. Only the network's thread looks inside.
struct Home {
  /// Null once it has ended.
  Copy* copy;
  std::string why_gone{};
};

/// What a stream's requests share, for a model on workers that has state.
struct Affinity {
  /// Where its requests take turns.
  std::shared_ptr<Line> line;
  /// By portion.
  std::map<std::size_t, std::shared_ptr<Home>> homes{};
};

}  // namespace troupe::actors
