#pragma once

#include "actors/nodes/control_actor.hpp"

namespace troupe::actors {

/// An If. It runs the chosen body in a frame; the other never has one.
class BranchActor : public ControlActor {
 public:
  BranchActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

  std::string name_of(std::int64_t activation) const override;

 protected:
  /// Starts a frame for one of the bodies. If `begin` does not call it, it has set the outputs.
  void enter(std::size_t branch, ExecutionUnit& unit);

 private:
  void begin(ExecutionUnit& unit) override;
  void receive(Envelope& report, ExecutionUnit& unit) noexcept override;
  Progress advance(ExecutionUnit& unit) noexcept override;

  std::unique_ptr<Frame> body_;
  std::size_t awaited_reports_ = 0;
};

}  // namespace troupe::actors
