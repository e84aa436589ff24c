#pragma once

#include "actors/devices/work.hpp"
#include "actors/scheduler/lean_actor.hpp"

namespace troupe::actors {

class Frame;
class Submission;

/// The last actor of a request's frame. It ends the request, once any accelerator has caught up.
class Sink final : public LeanActor, private Listener {
 public:
  Sink(caf::actor_config& config, const Frame& frame);
  ~Sink() override;

  const char* name() const override { return "sink"; }

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  void wake() noexcept override { schedule(nullptr); }

  /// Puts the outputs into the form in which the application gets them, if it will.
  void hand_over() noexcept;
  /// Returns false if it will be woken instead.
  bool has_settled() noexcept;
  /// The failure of the whole, if there is one.
  Payload gather() noexcept;

  const Frame& frame_;
  const std::unique_ptr<Submission> submission_;
  bool handed_over_ = false;
};

}  // namespace troupe::actors
