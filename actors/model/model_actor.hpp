#pragma once

// The ordinary CAF actors, which run on the control thread. A device supervises the models that are
// placed on it, and a model its frames and the deadlines of its requests. A pipeline has an alarm
// clock. They are named by id, because a CAF handle must not outlive its system and a `Model` may.

#include <caf/fwd.hpp>
#include <functional>
#include <memory>

#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

class ComputeDevice;
class FramePool;
class Request;

class DeviceSupervisor {
 public:
  /// After this long without a request, a device gives its idle memory back to the system.
  static constexpr std::chrono::seconds idle_time{5};

  DeviceSupervisor(caf::actor_system& system, std::shared_ptr<ComputeDevice> device);

  /// Says that a request has ended. Nearly always it sends no message.
  void note_activity() const noexcept;
  /// Stops the models too.
  void stop() const noexcept;

 private:
  friend class ModelSupervisor;

  caf::actor_system& system_;
  std::shared_ptr<ComputeDevice> device_;
  caf::actor_id id_;
};

class ModelSupervisor {
 public:
  ModelSupervisor(const DeviceSupervisor& device, std::shared_ptr<FramePool> frames);

  /// Stops `request` at `deadline`, unless it is forgotten first.
  void watch(const std::shared_ptr<Request>& request, TimePoint deadline) const;
  void forget(const Request& request, TimePoint deadline) const noexcept;
  /// Destroys the frames, none of which may be in use.
  void stop() const noexcept;

 private:
  caf::actor_system& system_;
  caf::actor_id id_;
};

class AlarmClock {
 public:
  /// `ring` runs on the control thread.
  AlarmClock(caf::actor_system& system, std::function<void()> ring);

  /// Has it ring at `time`, as well as at the times that were set before.
  void set(TimePoint time) const;
  void stop() const noexcept;

 private:
  caf::actor_system& system_;
  caf::actor_id id_;
};

}  // namespace troupe::actors
