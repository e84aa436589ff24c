#pragma once

#include <atomic>
#include <caf/execution_unit.hpp>
#include <optional>
#include <utility>

#include "actors/scheduler/clock.hpp"
#include "actors/scheduler/job.hpp"
#include "troupe/waiting.hpp"

namespace troupe::actors {

class Execution;
class ThreadPool;

/// The execution unit of a thread that holds a compute slot. An actor that it wakes runs next on
/// the same thread, with no lock, no wake-up and a warm cache.
class ExecutionUnit final : public caf::execution_unit {
 public:
  explicit ExecutionUnit(ThreadPool& pool);
  ~ExecutionUnit() override;

  /// The innermost one on this thread, or null.
  static ExecutionUnit* current();

  ThreadPool& pool() const { return pool_; }

  /// Runs `first`, and then whatever that wakes.
  void run(Job& first);
  /// Called by the job that is running.
  void wake(Job& job);
  /// Takes on jobs of the same account but of other requests. It runs them in order after its own,
  /// and hands the last ones to threads that fall idle.
  void adopt(JobList& jobs);
  bool has_adopted() const { return !adopted_.empty(); }
  /// Has the jobs that the running one wakes from now on count in its `cost_after`.
  void charge_wakes_to(Job& running) { (charged_ = &running)->cost_after = {}; }
  /// Counts a job's work against the account that it runs for.
  void note_time(std::chrono::nanoseconds time) { unreported_ += time; }
  /// Whether a job that could go on for ever should now go to the back of the pool's queue.
  bool owes_a_turn();

  /// Whose code the visit that is under way runs, or null.
  const Execution* visited() const { return visited_; }
  /// A number for the visit that is under way, or 0 if there is none or it has no slot.
  std::uint64_t visit() const;

  /// Ordinary actors belong to the control thread, so this sends them there.
  void exec_later(caf::resumable* actor) override;

  /// For the messages that the running job sends.
  Stamp stamp;

 private:
  friend class troupe::Blocking;
  friend class ThreadPool;
  friend class Visit;

  // What `slot_` holds, unless it is the number of a visit.
  static constexpr std::uint64_t computing = 0;
  static constexpr std::uint64_t vacated = 1;

  /// Returns false, and does nothing, inside another visit.
  bool begin_visit() {
    if (slot_.load(std::memory_order_relaxed) != computing || (!is_watched_ && !have_watched()))
      return false;
    slot_.store(++last_visit_, std::memory_order_release);
    return true;
  }
  void end_visit() noexcept;
  /// Whether the pool's watch of stalls now knows of it.
  bool have_watched() noexcept;

  bool is_past_limit() const { return limit_ != never && coarse_now() >= limit_; }
  void run_woken();
  void resume(Job& job);
  void share_adopted();
  /// Hands its jobs back to the pool if others are owed time, and says whether it did.
  bool makes_way();
  /// Call before running a light job. Hands on another that has waited long for a run of them.
  void share_if_overdue(const Job& next);

  ThreadPool& pool_;
  ExecutionUnit* outer_;
  const Job* origin_ = nullptr;
  Account account_ = Account::none;
  /// The work that it has done for the account since it last reported to the pool.
  std::chrono::nanoseconds unreported_{};
  /// The same since it took a job from the pool.
  std::chrono::nanoseconds worked_{};
  Job* charged_ = nullptr;
  JobList light_;
  JobList heavy_;
  JobList adopted_;
  /// Whether its thread is a caller's, which must not be kept by other requests.
  bool is_borrowed_ = false;
  /// When a caller must have its thread back. The unit then leaves its jobs to the pool.
  TimePoint limit_ = never;
  /// The job that has waited longest, and for how much work.
  const Job* eldest_ = nullptr;
  std::chrono::nanoseconds eldest_wait_{};
  std::optional<std::chrono::steady_clock::time_point> others_waiting_since_;
  std::atomic<std::uint64_t> slot_ = computing;
  std::uint64_t last_visit_ = vacated;
  bool is_watched_ = false;
  const Execution* visited_ = nullptr;
};

/// While one lasts, the thread is in the application's code, which may do anything: wait, or call
/// back into the runtime. Its slot may be taken away meanwhile, and it then waits for one at the
/// end.
class Visit {
 public:
  /// `unit` is the thread's, and may be null. So may `execution`, if none waits for the code.
  Visit(ExecutionUnit* unit, const Execution* execution) : unit_(unit) {
    if (unit == nullptr) return;
    outer_ = std::exchange(unit->visited_, execution);
    is_outermost_ = unit->begin_visit();
  }
  explicit Visit(const Execution* execution) : Visit(ExecutionUnit::current(), execution) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (unit_ != nullptr) unit_->visited_ = outer_;
    if (is_outermost_) unit_->end_visit();
  }

 private:
  ExecutionUnit* const unit_;
  const Execution* outer_ = nullptr;
  bool is_outermost_ = false;
};

}  // namespace troupe::actors
