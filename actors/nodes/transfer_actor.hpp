#pragma once

#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// A Transfer. An upload is sent on at once, like any result on the device. A download is sent when
/// it has arrived, or the failure of the work before it is.
class TransferActor final : public NodeActor, private Waiter {
 public:
  TransferActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }

  void start() noexcept;
  void receive_download() noexcept;

  const Submitter device_;
  Submission& submission_ = device_.on_gpu();
  const bool to_host_;
  Payload payload_;
  Download download_;
  /// Set while a download is under way.
  WorkPtr work_;
};

}  // namespace troupe::actors
