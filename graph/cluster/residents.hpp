#pragma once

// Deciding which values stay on the workers from one call to the next.

#include "graph/cluster/distribute.hpp"

namespace troupe::ir {

/// A smaller tensor takes less time to send again than to keep.
inline constexpr std::size_t least_resident_bytes = 2048;

/// Whether a value of this type can stay on a worker, and is worth it.
bool can_stay(const Type& type);

/// Notes each subgraph's carries and captures, and which ports of the model are its own. It adds a
/// Fetch wherever the client itself needs a value that has stayed.
void settle_residents(Distribution& distribution, bool outputs_stay);

}  // namespace troupe::ir
