#include "actors/nodes/control_actor.hpp"

#include <algorithm>

#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/ir/control.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::actors {

ControlActor::ControlActor(caf::actor_config& config, Frame& frame, const PlanNode& node,
                           std::size_t first_captured_input)
    : NodeActor(config, frame, node),
      inputs(std::max(node.intake.constants.size(), first_captured_input)),
      outputs(node.output_count),
      first_captured_input_(first_captured_input) {}

void ControlActor::report(Envelope& envelope, caf::execution_unit* unit) noexcept {
  if (reports_.blocked() && reports_.try_unblock()) {
    first_report_ = &envelope;
    return schedule(unit);
  }
  if (reports_.push_front(&envelope) == caf::intrusive::inbox_result::unblocked_reader) {
    schedule(unit);
  }
}

void ControlActor::read_report(Envelope& report, ExecutionUnit& unit) noexcept {
  if (&report == &alarm_) {
    awaits_work_ = false;
    return;
  }
  if (frame().inspection() != nullptr && probe() != nullptr) probe()->note_report(report);
  receive(report, unit);
}

bool ControlActor::is_done(Completion& work) noexcept {
  if (!awaits_work_) awaits_work_ = work.listen(*this);
  return !awaits_work_;
}

bool is_true(const Value& condition) {
  const Tensor& tensor = condition.tensor();
  if (tensor.size() != 1) ir::require_condition(tensor.shape());
  return tensor.dtype() == DType::boolean ? *data_of<bool>(tensor)
                                          : to_doubles(tensor).front() != 0;
}

void ControlActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit, first_captured_input_);
  if (!std::exchange(running_, true) && !start(unit)) return finish(unit);
  if (first_report_ != nullptr) read_report(*std::exchange(first_report_, nullptr), unit);
  do {
    for (caf::mailbox_element* next = reports_.take_head(); next != nullptr;) {
      auto& report = static_cast<Envelope&>(*next);
      next = static_cast<caf::mailbox_element*>(report.next);
      read_report(report, unit);
    }
    const Progress progress = advance(unit);
    if (progress == Progress::finished) return finish(unit);
    if (progress == Progress::yielding) return unit.pool().post(*this);
  } while (!reports_.try_block());
}

bool ControlActor::start(ExecutionUnit& unit) noexcept {
  const Intake& intake = planned().intake;
  for (std::size_t input = 0; input < intake.constants.size(); ++input) {
    inputs[input].value = intake.constants[input];
  }
  for (Envelope& envelope : mailbox()) {
    Payload payload = std::exchange(envelope.payload(), {});
    const std::size_t input = envelope.input;
    if (input == signal || input < first_captured_input_) ending.absorb(payload);
    if (input != signal) inputs[input] = std::move(payload);
  }
  ending.skipped |= frame().is_stopped();
  try {
    if (ending.has_value()) begin(unit);
  } catch (...) {
    ending = frame().failure_of(planned());
  }
  return ending.has_value();
}

void ControlActor::finish(ExecutionUnit& unit) noexcept {
  running_ = false;
  std::ranges::fill(inputs, Payload());
  if (!ending.has_value()) std::ranges::fill(outputs, Value());
  if (const std::optional<std::size_t>& result = planned().result)
    frame().destination(*result) = {};
  send(outputs, std::exchange(ending, {}), unit);
}

}  // namespace troupe::actors
