#pragma once

#include "actors/lean_actor.hpp"

namespace troupe::actors {

class Frame;

/// One operator of one frame. When its inputs have come it runs its kernel, and sends the outputs
/// on.
class NodeActor final : public LeanActor {
 public:
  NodeActor(caf::actor_config& config, ThreadPool& pool, const Frame& frame, const PlanNode& node,
            const cpu::Context& context);

  void connect(std::span<LeanActor* const> actors);

  const char* name() const override { return node_.op.def().name.data(); }
  bool is_heavy() const override;

 private:
  void fire(Worker& worker) noexcept override;
  /// Binds the inputs. If any is a failure or was skipped, returns that.
  Payload open_mail();
  Payload run_kernel() noexcept;

  const Frame& frame_;
  const PlanNode& node_;
  cpu::Call call_;
  Outbox outbox_;
};

}  // namespace troupe::actors
