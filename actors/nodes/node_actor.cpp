#include "actors/nodes/node_actor.hpp"

#include <algorithm>

#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

NodeActor::NodeActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : LeanActor(config, frame.pool().threads(), node.intake.ports.size()),
      frame_(frame),
      node_(node),
      unread_(node.unread) {
  for (std::size_t port = 0; port < mailbox().size(); ++port) {
    mailbox()[port].input = node.intake.ports[port];
  }
}

NodeActor::~NodeActor() = default;

void NodeActor::prefetch() {
  troupe::prefetch(mailbox().data(), mailbox().size_bytes());
  outbox_.prefetch();
}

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

}  // namespace troupe::actors
