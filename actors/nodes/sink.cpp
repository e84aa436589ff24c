#include "actors/nodes/sink.hpp"

#include <algorithm>

#include "actors/nodes/execution.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/decoders/caches.hpp"
#include "kernels/cache.hpp"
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
  const std::vector<ir::Terminal>& terminals = frame_.plan().outline->outputs;
  for (std::size_t index = 0; index < terminals.size(); ++index) {
    Payload& output = mailbox()[index].payload();
    const bool is_tensor = output.value.is_tensor();
    if (is_tensor && kernels::is_cache(output.value.tensor()) &&
        frame_.execution().keeps_cache(index))
      continue;
    const bool is_narrow = ir::is_narrow_cache(terminals[index]);
    if (is_tensor && !is_narrow && is_presentable(output.value.tensor())) continue;
    try {
      if (is_narrow)
        output.value =
            kernels::converted(frame_.plan().context, output.value.tensor(), DType::float32);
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
