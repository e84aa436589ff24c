#pragma once

#include "actors/cluster/client/holding.hpp"

namespace troupe::actors {

class Cluster;

/// Computes a lost holding again on the client's own CPU, and gives its entries their copies. It is
/// the last resort for a stream's state when no worker is left. The caller holds a pass of the
/// gate.
void replay_locally(Cluster& cluster, const std::shared_ptr<Holding>& holding);

}  // namespace troupe::actors
