#pragma once

#include <caf/execution_unit.hpp>
#include <optional>

#include "actors/job.hpp"

namespace troupe::actors {

class ThreadPool;

/// The execution unit of a thread that holds a compute slot. An actor that it wakes runs next on
/// the same thread, with no lock, no wake-up and a warm cache.
class Worker final : public caf::execution_unit {
 public:
  explicit Worker(ThreadPool& pool);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() override;

  /// The innermost one on this thread, or null.
  static Worker* current();

  ThreadPool& pool() const { return pool_; }

  /// Runs `first`, and then whatever that wakes.
  void run(Job& first);
  /// Called by the job that is running.
  void wake(Job& job);
  /// Has the jobs that the running one wakes from now on count in its `cost_after`.
  void charge_wakes_to(Job& running) { (charged_ = &running)->cost_after = {}; }
  /// Whether a job that could go on for ever should now go to the back of the pool's queue.
  bool owes_a_turn();

  /// Ordinary actors belong to the control thread, so this sends them there.
  void exec_later(caf::resumable* actor) override;

 private:
  void resume(Job& job);
  /// Call before running a light job. Hands on another that has waited long for a run of them.
  void share_if_overdue(const Job& next);

  ThreadPool& pool_;
  Worker* outer_;
  const Job* origin_ = nullptr;
  Job* charged_ = nullptr;
  JobList light_;
  JobList heavy_;
  /// The job that has waited longest, and for how much work.
  const Job* eldest_ = nullptr;
  std::chrono::nanoseconds eldest_wait_{};
  std::optional<std::chrono::steady_clock::time_point> others_waiting_since_;
};

}  // namespace troupe::actors
