#include "actors/imperative/invocation.hpp"

#include "actors/imperative/call.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Invocation::Invocation(RuntimeCore& runtime, Ledger& ledger, std::shared_ptr<CompiledCall> compiled,
                       std::size_t input_count)
    : Execution(compiled->plan->device->gate),
      runtime_(runtime),
      ledger_(ledger),
      compiled_(std::move(compiled)),
      input_count_(input_count) {
  const std::size_t count = input_count + 2 * compiled_->outputs.size();
  if (count > few_operands_.size()) many_operands_.resize(count);
  operands_ = {many_operands_.empty() ? few_operands_.data() : many_operands_.data(), count};
  for (VersionPtr& output : outputs()) output = make_version(static_cast<const Execution*>(this));
}

void Invocation::prepare(Outcome* outcome) {
  outcome_ = outcome;
  // Calls follow from each other across a unit, so only a caller that runs its own has an origin.
  origin = outcome != nullptr ? this : nullptr;
  if (outcome != nullptr) note_caller();
  inspection_ = runtime_.inspect(nullptr, compiled_->label.name(), compiled_->device);
}

void Invocation::wake(ExecutionUnit* unit) noexcept {
  while (awaited_ < input_count_ + output_count()) {
    const VersionPtr& operand = operands_[awaited_++];
    if (operand && operand->listen(*this)) return;
  }
  if (unit != nullptr && outcome_ == nullptr && !unit->owes_a_turn()) {
    unit->wake(*this);
  } else {
    runtime_.cpu().threads.post(*this);
  }
}

void Invocation::run(ExecutionUnit& unit) noexcept {
  for (const VersionPtr& operand : operands_.first(awaited_)) {
    if (operand && operand->failure) return finish(std::shared_ptr(operand->failure), unit);
  }
  try {
    if (is_stopped()) throw why_stopped();
    if (compiled_->device != Device()) pass_ = compiled_->plan->device->gate.enter();
    frame_ = compiled_->frames.take(*compiled_->plan);
  } catch (...) {
    return finish(ledger_.note_failure(ticket, current_failure()), unit);
  }
  offer_destinations();
  frame_->start(
      *this, [&](std::size_t input) { return Version::consume(std::move(operands_[input])); },
      unit);
}

void Invocation::offer_destinations() {
  for (std::size_t output = 0; output < output_count(); ++output) {
    if (!predecessors()[output]) continue;
    Value old = Version::consume(std::move(predecessors()[output]));
    Tensor memory = ValueAccess::take_tensor(old);
    if (memory && !pass_ && is_sole_owner(memory)) {
      frame_->destination(output) = std::move(memory);
    }
  }
}

void Invocation::complete(const Payload& ending, std::span<Envelope> results,
                          ExecutionUnit& unit) noexcept {
  for (std::size_t port = 0; port < results.size(); ++port) {
    Payload result = std::exchange(results[port].payload(), {});
    if (port >= output_count()) continue;
    frame_->destination(port) = {};
    outputs()[port]->value = std::move(result.value);
  }
  compiled_->frames.put_back(std::move(frame_));
  std::shared_ptr<const Error> error = ending.failure;
  if (!error && !expected_.empty()) error = check_results();
  finish(error ? ledger_.note_failure(ticket, error) : nullptr, unit);
}

std::shared_ptr<const Error> Invocation::check_results() noexcept try {
  try {
    for (const auto& [output, type] : expected_) {
      require_destination(output, type, Type::of(outputs()[output]->value));
    }
  } catch (const Error& error) {
    throw compiled_->label.explain(error);
  }
  return nullptr;
} catch (...) {
  return current_failure();
}

void Invocation::finish(const std::shared_ptr<CallFailure>& failure, ExecutionUnit& unit) noexcept {
  bool is_followed = false;
  for (VersionPtr& output : outputs()) {
    if (failure) {
      output->value = {};
      output->failure = failure;
    }
    is_followed |= Version::publish(std::move(output), unit);
  }
  if (!is_followed) compiled_->plan->device->note_activity();
  if (outcome_ != nullptr) {
    outcome_->failure = failure;
    outcome_->ended.complete();
  }
  // The runtime may shut down as soon as the end has been noted, so the compiled call goes first.
  Ledger& ledger = ledger_;
  const Ledger::Ticket ended = ticket;
  delete this;
  ledger.note_end(ended);
}

}  // namespace troupe::actors
