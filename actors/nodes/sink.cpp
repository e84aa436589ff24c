#include "actors/nodes/sink.hpp"

#include <algorithm>

#include "actors/devices/backlog.hpp"
#include "actors/devices/device_buffer.hpp"
#include "actors/devices/submission.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Sink::Sink(caf::actor_config& config, const Frame& frame)
    : LeanActor(config, frame.pool().threads(), frame.plan().sink.ports.size()),
      frame_(frame),
      submission_(frame.make_submission()) {}

Sink::~Sink() = default;

void Sink::fire(ExecutionUnit& unit) noexcept {
  if (!std::exchange(handed_over_, true)) hand_over();
  if (submission_ && !has_settled()) return;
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
    const bool stays = output.value.is_tensor() && !is_on_host(output.value.tensor());
    try {
      output.value = kernels::for_application(
          stays ? submission_->context() : frame_.plan().context, output.value);
    } catch (...) {
      output = {.failure = current_failure()};
    }
    if (!stays) continue;
    submission_->finish();
    frame_.backlog()->add(writer_of(output.value, submission_->device()));
  }
}

bool Sink::has_settled() noexcept {
  GpuDevice& device = submission_->device();
  while (const WorkPtr work = frame_.backlog()->unfinished()) {
    if (device.poller().listen(*work, *this)) return false;
  }
  frame_.backlog()->clear();
  for (Envelope& envelope : mailbox()) {
    Payload& output = envelope.payload();
    if (const WorkPtr writer = writer_of(output.value, device)) output.failure = writer->failure();
  }
  return true;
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
