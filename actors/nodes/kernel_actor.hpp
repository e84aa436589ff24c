#pragma once

#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// When its inputs have come it runs its kernel, and sends the outputs on. A kernel on an
/// accelerator has only been enqueued by then.
class KernelActor final : public NodeActor {
 public:
  KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  /// Sets `ending` if the kernel is skipped or fails.
  void run_kernel(Payload& ending) noexcept;

  const Submitter device_;
  const bool is_opaque_;
  kernels::Call call_;
};

}  // namespace troupe::actors
