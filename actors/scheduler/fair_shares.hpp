#pragma once

#include <array>
#include <chrono>

#include "actors/scheduler/job.hpp"

namespace troupe::actors {

/// Gives the models that compete for a pool equal shares of its time, so that a light one does not
/// wait for whole requests of a heavy one. The jobs of one account keep their order, and none is
/// put ahead of a job that has no account.
class FairShares {
 public:
  /// A unit reports after about this much work.
  static constexpr std::chrono::microseconds reporting_interval{500};

  /// Accounts are handed out in rotation, so of very many models some share one.
  static Account open_account();

  void charge(Account account, std::chrono::nanoseconds time);
  /// The job that should run next, of a queue that is not empty.
  Job& choose(const JobList& queue) const;
  /// Call when a chosen job starts.
  void serve(Account account) { served_ = std::max(served_, standing(account)); }
  /// Whether a running account should make way for a job in the queue.
  bool must_yield(Account account, const JobList& queue) const;

 private:
  static constexpr std::size_t account_count = 256;

  /// The time that counts against an account. It saves up only a little while it is idle.
  std::chrono::nanoseconds standing(Account account) const;

  std::array<std::chrono::nanoseconds, account_count> used_{};
  /// The highest standing at which a job has been started.
  std::chrono::nanoseconds served_{};
};

}  // namespace troupe::actors
