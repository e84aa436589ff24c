#pragma once

// A portion cut into parts, and the ways between them.

#include <map>

#include "graph/cluster/subgraph.hpp"
#include "graph/serialization/encoding.hpp"

namespace troupe::ir {

/// Where a node runs.
struct Seat {
  std::size_t worker;
  Device device;

  friend bool operator==(const Seat&, const Seat&) = default;
};

/// One value on its way, by its number at the sender and at the receiver.
struct Handover {
  std::uint32_t from = 0;
  std::uint32_t to = 0;

  static auto fields(auto& self) { return std::tie(self.from, self.to); }
};

using Handovers = std::vector<Handover>;

/// A run of nodes with the same seat.
struct Part {
  Seat seat;
  Excerpt excerpt;
  /// From the portion's inputs, and to its outputs.
  Handovers arguments{};
  Handovers results{};
  /// To later parts, by their numbers.
  std::map<std::size_t, Handovers> forwards{};
  /// The earlier parts that it waits for.
  std::vector<std::size_t> sources{};
  /// On one thread.
  double seconds = 0;
  /// What comes from the earlier parts.
  double received_bytes = 0;
};

/// `seats` has one for each node.
std::vector<Part> lay_out(const Portion& portion, std::span<const Seat> seats);

/// For a portion that has a team: the whole of it in each seat. The call's outputs are the changes,
/// which the parts take turns to send, and then the outputs of each part.
std::vector<Part> lay_out_team(const Portion& portion, const Teamwork& team,
                               std::span<const Seat> seats);

}  // namespace troupe::ir
