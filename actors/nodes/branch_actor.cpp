#include "actors/nodes/branch_actor.hpp"

#include <algorithm>

#include "graph/ir/control.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

BranchActor::BranchActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : ControlActor(config, frame, node, ir::first_captured_input(node.op, 0)) {}

std::string BranchActor::name_of(std::int64_t activation) const {
  return fmt::format("{}[{}]", planned().label.name(), ir::role_of_body(planned().op, activation));
}

void BranchActor::begin(ExecutionUnit& unit) { enter(is_true(inputs[0].value) ? 0 : 1, unit); }

void BranchActor::enter(std::size_t branch, ExecutionUnit& unit) {
  body_ = frame().pool().take(planned().bodies[branch]);
  awaited_reports_ = body_->reports().size();
  body_->start(*this, static_cast<std::int64_t>(branch), unit);
  const std::size_t first = ir::first_captured_input(planned().op, branch);
  for (std::size_t input = 0; input < body_->plan().entries.size(); ++input) {
    body_->send(input, std::move(inputs[first + input]), unit);
  }
  body_->send_turn({}, unit);
  // What only the other branch captures need not be kept, and would stop this one overwriting it.
  std::ranges::fill(inputs, Payload());
}

void BranchActor::receive(Envelope& /*report*/, ExecutionUnit& /*unit*/) noexcept {
  --awaited_reports_;
}

BranchActor::Progress BranchActor::advance(ExecutionUnit& /*unit*/) noexcept {
  if (awaited_reports_ > 0) return Progress::waiting;
  if (!body_) return Progress::finished;
  for (std::size_t port = 0; port < body_->reports().size(); ++port) {
    Payload payload = std::exchange(body_->reports()[port].payload(), {});
    ending.absorb(payload);
    if (port < outputs.size()) outputs[port] = std::move(payload.value);
  }
  frame().adopt(std::move(body_));
  return Progress::finished;
}

}  // namespace troupe::actors
