#pragma once

#include <functional>

#include "actors/scheduler/actor_name.hpp"
#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

/// Spawns and talks to the actor that keeps a pipeline's time.
class AlarmClock {
 public:
  /// `ring` runs on the control thread.
  AlarmClock(caf::actor_system& system, std::function<void()> ring);

  /// Has it ring at `time`, as well as at the times that were set before.
  void set(TimePoint time) const;
  void stop() const noexcept;

 private:
  ActorName actor_;
};

}  // namespace troupe::actors
