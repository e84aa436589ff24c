#pragma once

#include <set>

#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

/// The times for which an actor's wake-up messages are under way. CAF cannot cancel a scheduled
/// message, so one alarm serves all the times after it, and the next is set when it has rung.
class Alarms {
 public:
  /// Calls `schedule`, unless an alarm will ring by `time` anyway.
  void ensure(TimePoint time, const auto& schedule) {
    if (!times_.empty() && *times_.begin() <= time) return;
    schedule();
    times_.insert(time);
  }

  void forget_until(TimePoint now) noexcept {
    times_.erase(times_.begin(), times_.upper_bound(now));
  }

 private:
  std::set<TimePoint> times_;
};

}  // namespace troupe::actors
