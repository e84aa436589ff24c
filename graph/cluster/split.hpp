#pragma once

// Choosing the workers for a subgraph, by how fast it would be on them.

#include "graph/cluster/costs.hpp"
#include "graph/cluster/layout.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {

/// What a subgraph has been asked for lately.
struct Demand {
  /// How many calls there are at once. Nothing until it has run for a while.
  std::optional<double> calls{};
  /// How many times larger their tensors are than those that it was timed on.
  double size = 1;
};

/// How long a layout should take.
struct Forecast {
  /// With so many calls at once.
  double seconds_per_call(double calls) const { return std::max(interval, latency / calls); }

  /// For a call on the worker or the link that has most to do, and for a call alone.
  double interval = 0;
  double latency = 0;
};

/// How long a shard keeps a worker of this speed busy.
double seconds_for(const Shard& shard, double speed, double size);
/// `workers` has at least those of the shards.
Forecast forecast(std::span<const Shard> shards, const Capacities& workers, double size);

struct Split {
  std::vector<Shard> shards;
  Forecast forecast;
};

/// Lays out one subgraph over some of the workers.
class Splitter {
 public:
  /// `pinned_workers` has the number of each pin's worker. Subgraphs that need only some of the
  /// workers take different ones, if they have a different `turn`.
  Splitter(const Subgraph& subgraph, const CompileOptions& options,
           std::span<const std::size_t> pinned_workers, std::size_t turn);

  /// The workers of the subgraph's own pins, in order.
  const std::vector<std::size_t>& pinned() const { return pinned_; }

  /// The fastest split, or nothing if the weights do not fit. `workers` has the pinned ones.
  std::optional<Split> choose(const Capacities& workers, const Demand& demand) const;
  /// Whether that uses as many workers as it can, whatever they gain.
  bool takes_all(const Demand& demand) const;
  /// For weights that do not fit: the split that would, with the least more room on every worker.
  std::optional<Split> closest_fit(Capacities workers) const;

 private:
  using Team = std::vector<std::size_t>;

  /// Of `size` workers, with the most room or else the most speed.
  Team team_of(const Capacities& workers, std::size_t size, bool by_room) const;
  std::optional<Split> split_over(const Team& team, const Capacities& workers, double size) const;
  Seat seat_of(const Node& node, std::size_t worker) const;

  const Subgraph& subgraph_;
  const CompileOptions& options_;
  const std::span<const std::size_t> pinned_workers_;
  const std::size_t turn_;
  const std::size_t weight_bytes_;
  std::vector<std::size_t> pinned_;
};

}  // namespace troupe::ir
