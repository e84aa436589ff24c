#pragma once

#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// When its inputs have come it runs its kernel, and sends the outputs on. A kernel on an
/// accelerator has only been enqueued by then.
class KernelActor : public NodeActor {
 public:
  KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

  void prefetch() override;

 protected:
  void fire(ExecutionUnit& unit) noexcept override;

  /// Binds the inputs, and returns the ending if one of them is one.
  Payload take_inputs(ExecutionUnit& unit) noexcept;
  /// Has the device's next commands wait for them.
  void await_inputs() const {
    device_.read(call.input_count(), [&](std::size_t input) { return call.value(input); });
  }
  /// Runs `work` unless there is an ending. Sets one if the frame has stopped, or `work` throws.
  template <class Work>
  void attempt(Payload& ending, const Work& work) noexcept try {
    if (!ending.has_value()) return;
    ending.skipped = frame().is_stopped();
    if (!ending.skipped) work();
  } catch (...) {
    ending = frame().failure_of(planned(), [&] { return call.facts(); });
  }
  /// It must be the last thing that the actor does.
  void pass_on(const Payload& ending, ExecutionUnit& unit) noexcept;

  const Submitter device_;

 private:
  const bool is_opaque_;
  const bool gives_result_;

 protected:
  kernels::Call call;
};

}  // namespace troupe::actors
