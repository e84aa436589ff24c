#include "actors/nodes/kernel_actor.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

KernelActor::KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      device_(frame.submitter(node.placement)),
      is_opaque_(node.op.traits().opaque),
      call_(node.op, node.kernel, device_.context(), node.intake.constants, node.output_count) {
  device_.set_blame([this](const Error& fault) {
    return planned().label.explain(fault, call_.inference().inputs(), this->frame().path());
  });
}

void KernelActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  Payload ending = open_mail(
      [&](std::size_t input, Value&& value) { call_.set_input(input, std::move(value)); });
  if (const std::optional<std::size_t>& result = planned().result) {
    call_.set_destination(std::move(frame().destination(*result)));
  }
  if (ending.has_value()) run_kernel(ending);
  if (WorkPtr work = device_.finish()) note_work(std::move(work));
  if (frame().inspection() != nullptr && probe() != nullptr) [[unlikely]] {
    probe()->note_algorithm(call_.algorithm());
  }
  if (!ending.has_value()) call_.clear();
  unit.note_time(cost);
  unit.charge_wakes_to(*this);
  send(call_.outputs(), ending, unit);
}

void KernelActor::run_kernel(Payload& ending) noexcept try {
  ending.skipped = frame().is_stopped();
  if (ending.skipped) return;
  device_.read(call_.input_count(), [&](std::size_t input) { return call_.value(input); });
  std::optional<Visit> visit;
  if (is_opaque_) visit.emplace(&frame().execution());
  run_timed(call_.prepare(), [&] { call_.run(); });
} catch (...) {
  ending = frame().failure_of(planned(), [&] { return call_.facts(); });
}

}  // namespace troupe::actors
