#pragma once

#include "graph/cluster/subgraph.hpp"

namespace troupe::ir {

/// What a worker has to offer.
struct Capacity {
  double threads;
  /// For weights, in bytes.
  std::size_t room;

  friend bool operator==(const Capacity&, const Capacity&) = default;
};

/// For each node of the subgraph, the number of its worker. Nothing if the weights do not fit.
///
/// A node with a pin goes to `pinned_workers[pin]`. Of the rest, each worker gets one run, so that
/// the times for computing and for sending come out as even and as short as they can.
std::optional<std::vector<std::size_t>> partition(const Subgraph& subgraph,
                                                  std::span<const Capacity> workers,
                                                  std::span<const std::size_t> pinned_workers);

}  // namespace troupe::ir
