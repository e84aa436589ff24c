#include "actors/nodes/node_actor.hpp"

#include <algorithm>

#include "actors/devices/submission.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

NodeActor::NodeActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : LeanActor(config, frame.pool().threads(), node.intake.ports.size()),
      frame_(frame),
      node_(node) {
  for (std::size_t port = 0; port < mailbox().size(); ++port) {
    mailbox()[port].input = node.intake.ports[port];
  }
}

NodeActor::~NodeActor() = default;

Probe* NodeActor::probe() const { return probe_ && probe_->is_open() ? probe_.get() : nullptr; }

void NodeActor::note_work(WorkPtr work) const noexcept {
  if (probe() != nullptr && work) probe_->note_work(std::move(work));
}

void NodeActor::open_probe(ExecutionUnit& unit, std::size_t first_lazy_input) noexcept {
  if (probe() != nullptr) return probe_->resume(unit);
  unit.stamp = {};
  for (Envelope& envelope : mailbox()) {
    const bool is_needed = envelope.input == signal || envelope.input < first_lazy_input;
    if (is_needed && !envelope.payload().has_value()) return;
  }
  if (frame_.is_stopped()) return;
  if (!probe_) probe_.reset(new (std::nothrow) Probe(frame_, node_));
  if (probe_) probe_->begin(mailbox(), unit);
}

void NodeActor::send_observed(std::span<Value> outputs, const Payload& ending,
                              ExecutionUnit& unit) const noexcept {
  if (probe() == nullptr) return deliver(outputs, ending, unit);
  const Payload verdict =
      probe_->end(outputs, {.failure = ending.failure, .skipped = ending.skipped}, unit);
  if (!verdict.has_value()) std::ranges::fill(outputs, Value());
  deliver(outputs, verdict, unit);
}

KernelActor::KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      submission_(node.placement == ir::Placement::accelerator ? frame.make_submission() : nullptr),
      is_opaque_(node.op.traits().opaque),
      call_(node.op, node.kernel, submission_ ? submission_->context() : frame.plan().context,
            node.intake.constants, node.output_count) {
  if (submission_) submission_->culprit = {.frame = &frame, .node = &node, .call = &call_};
}

KernelActor::~KernelActor() = default;

void KernelActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  Payload ending = open_mail(
      [&](std::size_t input, Value&& value) { call_.set_input(input, std::move(value)); });
  if (const std::optional<std::size_t>& result = planned().result) {
    call_.set_destination(std::move(frame().destination(*result)));
  }
  if (ending.has_value()) ending = frame().is_stopped() ? Payload{.skipped = true} : run_kernel();
  if (submission_) note_work(submission_->finish());
  if (!ending.has_value()) call_.clear();
  unit.note_time(cost);
  unit.charge_wakes_to(*this);
  send(call_.outputs(), ending, unit);
}

Payload KernelActor::run_kernel() noexcept try {
  for (std::size_t input = 0; submission_ && input < call_.input_count(); ++input) {
    submission_->read(call_.value(input));
  }
  std::optional<Visit> visit;
  if (is_opaque_) visit.emplace(&frame().execution());
  run_timed(call_.prepare(), [&] { call_.run(); });
  return {};
} catch (...) {
  return frame().failure_of(planned(), [&] { return call_.facts(); });
}

}  // namespace troupe::actors
