#pragma once

#include <deque>

#include "actors/cluster/transport/gauge.hpp"

namespace troupe::actors {

class Cluster;

/// Measures a cluster's workers: the link to each, the link from each to the next, and the speed of
/// their threads. It takes one measurement at a time, so that none disturbs another.
class Survey {
 public:
  struct Findings {
    std::optional<ir::LinkSpeed> from_client{};
    /// Its `onward` link leads to the worker `next`.
    protocol::Report report{};
    std::optional<std::size_t> next{};
  };

  explicit Survey(Cluster& cluster) : cluster_(cluster) {}

  /// Measures the workers that are connected, and from now on each one that connects.
  void begin();
  bool is_idle() const { return tasks_.empty(); }

  void note_arrival(std::size_t worker);
  void note_loss(std::size_t worker);
  void take(std::size_t worker, const protocol::Echo& echo);
  void take(std::size_t worker, protocol::Report& report);

  /// Blank for a worker that has not been measured.
  Findings findings(std::size_t worker) const;
  /// With all of the room that the worker has told of.
  ir::Capacity capacity_of(std::size_t worker) const;
  /// From the client.
  ir::LinkSpeed slowest_link() const;

 private:
  struct Task {
    enum class Kind : bool { gauge, inquire };

    Kind kind;
    std::size_t worker;

    friend bool operator==(const Task&, const Task&) = default;
  };

  void add(const Task& task);
  void start_first();
  void finish_first();
  void require_first(const Task& task) const;
  double speed_of(std::size_t worker) const;

  Cluster& cluster_;
  bool has_begun_ = false;
  /// The first is under way.
  std::deque<Task> tasks_;
  Gauge gauge_;
  std::optional<std::size_t> asked_about_;
  std::map<std::size_t, Findings> findings_;
  /// Of the median thread, when the workers were first measured.
  double gigaflops_per_thread_ = 0;
};

}  // namespace troupe::actors
