#pragma once

#include <deque>

#include "actors/cluster/client/placer.hpp"
#include "actors/cluster/client/quarantine.hpp"

namespace troupe::actors {

class Cluster;

/// Runs the calls of one subgraph on its replicas, and runs a call again if its replica is lost.
class Service {
 public:
  Service(Cluster& owner, std::size_t subgraph_number, ir::Subgraph subgraph)
      : cluster(owner), number(subgraph_number), placer(*this, std::move(subgraph)) {}

  void submit(RemoteCall& call);
  /// Starts as many of the waiting calls as replicas have credit for.
  void dispatch();
  /// From a replica that has ended with the call unfinished.
  void take_back(RemoteCall& call, const Error& why);
  /// Whether a call that has been lost is yet to be answered.
  bool has_replays() const;
  void note_crash(const Peer& worker);
  void drop_stopped_calls();
  std::size_t waiting() const { return waiting_.size(); }

  void tick();
  void close(const Error& why);

  Cluster& cluster;
  const std::size_t number;
  Placer placer;
  Quarantine quarantine;

 private:
  /// Null if the call must wait. Throws if its state is lost, or if no replica is in sight.
  Replica* replica_for(RemoteCall& call);
  /// The replica that holds a call's resident inputs, unless `idlest` has so much less to do that
  /// they are worth moving there.
  Replica* holder_or(const RemoteCall& call, Replica* idlest) const;
  void add_stays(RemoteCall& call) const;
  Error state_lost(RemoteCall& call, std::string_view why) const;

  std::deque<RemoteCall*> waiting_;
  /// How many times a replica has been chosen. Equally loaded ones take turns.
  std::uint64_t turns_ = 0;
  int unserved_ticks_ = 0;
};

}  // namespace troupe::actors
