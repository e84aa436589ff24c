#include "actors/nodes/sink.hpp"

#include <algorithm>

#include "actors/nodes/execution.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Sink::Sink(caf::actor_config& config, Frame& frame)
    : LeanActor(config, frame.pool().threads(), frame.plan().sink.ports.size()),
      frame_(frame),
      device_(frame.submitter()) {}

void Sink::fire(ExecutionUnit& unit) noexcept {
  if (!std::exchange(handed_over_, true)) hand_over();
  while (Completion* const work = frame_.settle()) {
    if (work->listen(*this)) return;
  }
  handed_over_ = false;
  const Payload ending = gather();
  if (Inspection* const inspection = frame_.inspection()) {
    const Visit visit(&frame_.execution());
    for (const Envelope& envelope : mailbox()) {
      inspection->note_message(envelope.stamp.sender, inspection->request().id);
    }
    inspection->stop(inspection->request(), ending.failure.get());
  }
  frame_.execution().complete(ending, mailbox(), unit);
}

void Sink::hand_over() noexcept {
  const auto is_missing = [](Envelope& envelope) { return !envelope.payload().has_value(); };
  if (frame_.is_stopped() || std::ranges::any_of(mailbox(), is_missing)) return;
  for (Envelope& envelope : mailbox().first(frame_.plan().outline->outputs.size())) {
    Payload& output = envelope.payload();
    if (output.value.is_tensor() && is_presentable(output.value.tensor())) continue;
    try {
      output.value = device_.for_application(output.value);
      frame_.await_writer(output.value);
    } catch (...) {
      output = {.failure = current_failure()};
    }
  }
}

Payload Sink::gather() noexcept try {
  Payload ending;
  for (Envelope& envelope : mailbox()) ending.absorb(envelope.payload());
  if (!ending.failure && frame_.is_stopped()) throw frame_.execution().why_stopped();
  return ending;
} catch (...) {
  return {.failure = current_failure()};
}

}  // namespace troupe::actors
