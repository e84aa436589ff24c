#pragma once

#include "actors/cluster/transport/protocol.hpp"
#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

/// Times a link: first with a few empty probes, and then with larger and larger ones, until one
/// takes long enough to show the rate.
class Gauge {
 public:
  /// Send it at once.
  protocol::Probe next_probe();
  /// Gives nothing if there must be another probe.
  std::optional<ir::LinkSpeed> take_echo();

 private:
  int empty_probes_ = 0;
  std::int64_t bytes_ = 0;
  TimePoint sent_;
  double round_trip_ = std::numeric_limits<double>::infinity();
  double last_rate_ = 0;
};

}  // namespace troupe::actors
