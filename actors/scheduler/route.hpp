#pragma once

#include <cstddef>
#include <limits>
#include <vector>

namespace troupe::actors {

/// In place of an input's or an output's number: a message with no value, that only says "go" or
/// "done". Actors that would otherwise have no message to wait for, or to send, get one. Effectful
/// nodes pass one from each to the next, which keeps them in order.
inline constexpr std::size_t signal = std::numeric_limits<std::size_t>::max();
/// In place of an output's number: a signal that says "go" even if its sender has failed. It keeps
/// a `Precedence`.
inline constexpr std::size_t cue = signal - 1;

/// One message that an actor sends each time it fires.
struct Route {
  std::size_t output;
  /// The receiver's number among the nodes. The sink's comes after the last.
  std::size_t receiver;
  std::size_t port;
  /// No later route carries this output, so the message can take the sender's own reference.
  bool moves = false;
};

using Routes = std::vector<Route>;

}  // namespace troupe::actors
