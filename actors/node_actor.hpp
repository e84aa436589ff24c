#pragma once

#include "actors/lean_actor.hpp"

namespace troupe::actors {

class Frame;
class Submission;

/// One node of one frame.
class NodeActor : public LeanActor {
 public:
  NodeActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

  void connect(std::span<Receiver* const> actors) { outbox_ = {node_.routes, actors, ctrl()}; }

  const char* name() const final { return node_.op.def().name.data(); }
  Frame& frame() const { return frame_; }

 protected:
  const PlanNode& planned() const { return node_; }
  /// Sends the outputs on, or `ending` in their place. It must be the last thing the actor does.
  void send(std::span<Value> outputs, const Payload& ending, Worker& worker) const noexcept {
    for (const std::size_t output : node_.unread) outputs[output] = {};
    outbox_.send(outputs, ending, worker);
  }

 private:
  Frame& frame_;
  const PlanNode& node_;
  Outbox outbox_;
};

/// When its inputs have come it runs its kernel, and sends the outputs on. A kernel on an
/// accelerator has only been enqueued by then.
class KernelActor final : public NodeActor {
 public:
  KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node);
  ~KernelActor() override;

 private:
  void fire(Worker& worker) noexcept override;
  /// Binds the inputs. If any is a failure or was skipped, returns that.
  Payload open_mail();
  Payload run_kernel() noexcept;

  /// Null on the CPU.
  const std::unique_ptr<Submission> submission_;
  kernels::Call call_;
  unsigned runs_ = 0;
};

}  // namespace troupe::actors
