#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "actors/scheduler/gate.hpp"
#include "actors/scheduler/job.hpp"

namespace troupe::actors {

class Network;

/// Takes the tasks of steps that end together to the network in one trip. Their messages then share
/// a write and a packet, and the steps reach the next worker's products together too.
///
/// It is a job that runs behind those steps, so nothing waits for a timer or for a lone step.
class Courier final : private Job {
 public:
  /// Where the other steps are.
  enum class Company : bool {
    /// With this thread, since they have left a shared product with this one.
    on_this_thread,
    /// In the pool's queue, since one read has woken them all.
    in_queue,
  };

  Courier(Network& network, Gate& gate) : network_(network), gate_(gate) {}

  /// As `Network::post_or_run`.
  void take(std::function<void()> task, Company company);

 private:
  void run(ExecutionUnit& unit) noexcept override;

  Network& network_;
  Gate& gate_;
  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
  /// It has one while it is scheduled.
  Gate::Pass pass_;
};

}  // namespace troupe::actors
