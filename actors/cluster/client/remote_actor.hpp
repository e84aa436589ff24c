#pragma once

#include "actors/cluster/client/remote_call.hpp"
#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// A Remote node. It hands its inputs to the model's cluster, and holds no thread until that
/// answers.
class RemoteActor final : public NodeActor, private Waiter, private RemoteCall {
 public:
  RemoteActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  /// Returns whether the call is under way. If not, `ending` is set.
  bool submit() noexcept;
  void conclude() noexcept;
  void check_outputs() const;

  bool is_stopped() const override { return frame().is_stopped(); }
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }

  bool is_waiting_ = false;
};

}  // namespace troupe::actors
