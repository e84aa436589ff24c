#pragma once

#include "actors/cluster/client/remote_call.hpp"
#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

class Cluster;

/// A Remote or a Fetch node. It hands its inputs to the model's cluster, and holds no thread until
/// that answers.
class RemoteActor final : public NodeActor, private Waiter, private RemoteCall {
 public:
  RemoteActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  /// Returns whether the call is under way. If not, `ending` is set.
  bool submit() noexcept;
  /// What stands for a captured input on the workers, for the rest of the request.
  Value captured(std::size_t input) const;
  void take_residents();
  void conclude() noexcept;
  void take_outputs();

  bool is_stopped() const override { return frame().is_stopped(); }
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }

  Cluster& cluster_;
  bool is_waiting_ = false;
  /// Its resident inputs, while the call needs them.
  std::vector<Value> claimed_;
};

}  // namespace troupe::actors
