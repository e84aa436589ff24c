#pragma once

#include "actors/cluster/transport/protocol.hpp"
#include "actors/scheduler/clock.hpp"
#include "graph/cluster/split.hpp"

namespace troupe::actors {

/// What a replica's calls have taken for a while. The numbers are sums.
struct Timings {
  explicit Timings(std::size_t shards) : busy_seconds(shards) {}

  /// `calls_at_once` counts those that wait for it too.
  void note_start(std::size_t calls_at_once);
  void note_reply(std::size_t shard, const protocol::Reply& reply);
  void note_end(double seconds_taken);

  TimePoint since = TimePoint::clock::now();
  double started = 0;
  double company = 0;
  double ended = 0;
  double seconds = 0;
  double received_bytes = 0;
  /// By shard.
  std::vector<double> busy_seconds;
};

/// How fast a subgraph's workers really are, and what is asked of them, by its latest timings.
class Pace {
 public:
  /// `surveyed` has at least the workers of the layout, as the survey found them.
  void learn(const Timings& timings, std::span<const ir::Shard> layout,
             const ir::Capacities& surveyed);
  ir::Capacities corrected(ir::Capacities surveyed) const;
  const ir::Demand& demand() const { return demand_; }

 private:
  double slowness_of(std::size_t worker) const;

  ir::Demand demand_;
  /// How many times longer the work takes on the fastest worker than it was reckoned to.
  double scale_ = 1;
  /// How many times longer again it takes on each.
  std::map<std::size_t, double> slowness_;
};

}  // namespace troupe::actors
