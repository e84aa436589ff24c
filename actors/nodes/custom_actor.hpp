#pragma once

#include "actors/nodes/node_actor.hpp"
#include "kernels/custom/firing.hpp"

namespace troupe::actors {

/// A node of a custom operator. One that finishes later holds no thread meanwhile.
class CustomActor final : public NodeActor, private Waiter, private kernels::CustomFiring::Host {
 public:
  CustomActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  class Deferral;

  void fire(ExecutionUnit& unit) noexcept override;
  Payload start(ExecutionUnit& unit) noexcept;
  void call(ExecutionUnit& unit);
  void finish(Payload& ending) noexcept;
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }
  Payload current_failure() const noexcept;

  bool is_stopped() const override;
  Event finish_later() override;
  void commit() override { device_.commit(); }

  Submitter device_;
  kernels::CustomFiring firing_;
  const bool blocks_;
  const bool has_state_;

  bool has_run_ = false;
  bool is_deferred_ = false;
  /// Of a deferred call.
  Completion event_ended_;
  /// What the function threw, and what the event said.
  Failure early_failure_;
  Failure late_failure_;
};

}  // namespace troupe::actors
