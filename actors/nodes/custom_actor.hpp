#pragma once

#include "actors/devices/work.hpp"
#include "actors/nodes/node_actor.hpp"
#include "kernels/custom/firing.hpp"

namespace troupe::actors {

/// A node of a custom operator. One that finishes later holds no thread meanwhile.
///
/// On an accelerator it has a queue of its own, which the streams wait for, so that the application's
/// code never holds a stream.
class CustomActor final : public NodeActor, private kernels::CustomFiring::Host {
 public:
  CustomActor(caf::actor_config& config, Frame& frame, const PlanNode& node);
  ~CustomActor() override;

 private:
  class Completion;

  void fire(ExecutionUnit& unit) noexcept override;
  Payload start(ExecutionUnit& unit) noexcept;
  void call(ExecutionUnit& unit);
  void finish(Payload& ending) noexcept;
  /// Makes the streams wait for the operator's own commands before they reuse or read its tensors.
  void rejoin_streams();
  Payload current_failure() const noexcept;

  bool is_stopped() const override;
  Event finish_later() override;
  void commit() override;

  /// Both are null on the CPU.
  const std::unique_ptr<Submission> submission_;
  const std::unique_ptr<kernels::Queue> queue_;
  kernels::CustomFiring firing_;
  const bool blocks_;
  const bool has_state_;

  bool has_run_ = false;
  bool is_deferred_ = false;
  /// Of a deferred call, how many of the function and the event are yet to finish.
  std::atomic<int> unfinished_ = 0;
  /// What the function threw, and what the event said.
  Failure early_failure_;
  Failure late_failure_;
};

}  // namespace troupe::actors
