#pragma once

#include "actors/devices/submitter.hpp"
#include "actors/scheduler/lean_actor.hpp"

namespace troupe::actors {

class Frame;

/// The last actor of a request's frame. It ends the request, once the device has caught up.
class Sink final : public LeanActor, private Waiter {
 public:
  Sink(caf::actor_config& config, Frame& frame);

  const char* name() const override { return "sink"; }

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }

  /// Puts the outputs into the form in which the application gets them, if it will.
  void hand_over() noexcept;
  /// The failure of the whole, if there is one.
  Payload gather() noexcept;

  Frame& frame_;
  const Submitter device_;
  bool handed_over_ = false;
};

}  // namespace troupe::actors
