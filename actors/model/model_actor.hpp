#pragma once

#include <memory>

#include "actors/scheduler/actor_name.hpp"
#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

class ComputeDevice;
class FramePool;
class Request;

/// Spawns and talks to a model's actor, which owns its frames and keeps the deadlines of its
/// requests. The device's actor supervises it. Callers hold a pass of the device's gate.
class ModelSupervisor {
 public:
  ModelSupervisor(ComputeDevice& device, std::shared_ptr<FramePool> frames);

  /// Stops `request` at `deadline`, unless it is forgotten first.
  void watch(const std::shared_ptr<Request>& request, TimePoint deadline) const;
  void forget(const Request& request, TimePoint deadline) const noexcept;
  /// Destroys the frames, none of which may be in use.
  void stop() const noexcept;

 private:
  ActorName actor_;
};

}  // namespace troupe::actors
