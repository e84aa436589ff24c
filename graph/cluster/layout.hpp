#pragma once

// A subgraph cut into shards, and the ways between them.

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
struct Shard {
  Seat seat;
  Excerpt excerpt;
  /// From the subgraph's inputs, and to its outputs.
  Handovers arguments{};
  Handovers results{};
  /// To later shards, by their numbers.
  std::map<std::size_t, Handovers> forwards{};
  /// Carried values for shards on other workers to keep, under their numbers among the subgraph's
  /// outputs.
  std::map<std::size_t, Handovers> deposits{};
  /// Those of its nodes that no earlier shard has.
  std::vector<const Node*> own_nodes{};
  /// The earlier shards that it waits for.
  std::vector<std::size_t> sources{};
  /// On one thread.
  double seconds = 0;
  /// What comes from other shards, and what goes to each, by its number.
  double received_bytes = 0;
  std::map<std::size_t, double> sent_bytes{};
  /// What comes from the client, and goes to it.
  double argument_bytes = 0;
  double result_bytes = 0;
  /// The outputs that later shards get in 16 bits.
  std::vector<std::uint32_t> narrowed{};
};

/// `seats` has one for each node.
std::vector<Shard> lay_out(const Subgraph& subgraph, std::span<const Seat> seats);

/// For a subgraph that has a team: the whole of it in each seat. The call's outputs are the
/// changes, which the shards take turns to send, and then the outputs of each shard.
std::vector<Shard> lay_out_team(const Subgraph& subgraph, const Teamwork& team,
                                std::span<const Seat> seats);

}  // namespace troupe::ir
