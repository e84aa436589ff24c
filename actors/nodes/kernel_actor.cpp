#include "actors/nodes/kernel_actor.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

KernelActor::KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      device_(frame.submitter(node.placement)),
      is_opaque_(node.op.traits().opaque),
      gives_result_(node.result.has_value()),
      call(node.op, node.kernel, device_.context(), node.intake.constants, node.output_count) {
  device_.set_blame([this](const Error& fault) {
    return planned().label.explain(fault, call.inference().inputs(), this->frame().path());
  });
}

void KernelActor::prefetch() {
  NodeActor::prefetch();
  call.prefetch();
}

void KernelActor::fire(ExecutionUnit& unit) noexcept {
  Payload ending = take_inputs(unit);
  attempt(ending, [&] {
    await_inputs();
    std::optional<Visit> visit;
    if (is_opaque_) visit.emplace(&frame().execution());
    run_timed(call.prepare(), [&] { call.run(); });
  });
  unit.note_time(cost);
  unit.charge_wakes_to(*this);
  pass_on(ending, unit);
}

Payload KernelActor::take_inputs(ExecutionUnit& unit) noexcept {
  observe(unit);
  Payload ending =
      open_mail([&](std::size_t input, Value&& value) { call.set_input(input, std::move(value)); });
  prefetch_receivers();
  if (const std::optional<std::size_t>& result = planned().result; gives_result_ && result) {
    call.set_destination(std::move(frame().destination(*result)));
  }
  return ending;
}

void KernelActor::pass_on(const Payload& ending, ExecutionUnit& unit) noexcept {
  if (WorkPtr work = device_.finish()) note_work(std::move(work));
  if (frame().inspection() != nullptr && probe() != nullptr) [[unlikely]] {
    probe()->note_algorithm(call.algorithm());
  }
  if (!ending.has_value()) call.clear();
  send(call.outputs(), ending, unit);
}

}  // namespace troupe::actors
