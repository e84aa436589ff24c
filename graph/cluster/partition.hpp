#pragma once

#include "graph/cluster/costs.hpp"
#include "graph/cluster/subgraph.hpp"

namespace troupe::ir {

/// For each node of the subgraph, the number of its worker. Nothing if the weights do not fit.
///
/// A node with a pin goes to `pinned_workers[pin]`. Of the rest, each worker gets one run, so that
/// the times for computing and for sending come out as even and as short as they can. A worker
/// sends over its `onward` link.
std::optional<std::vector<std::size_t>> partition(const Subgraph& subgraph,
                                                  std::span<const Capacity> workers,
                                                  std::span<const std::size_t> pinned_workers);

}  // namespace troupe::ir
