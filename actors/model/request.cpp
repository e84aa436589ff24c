#include "actors/model/request.hpp"

#include "actors/model/sequencer.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/nodes/shared_products.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Request::Request(std::shared_ptr<LoadedModel> model, std::shared_ptr<Sequencer> sequencer,
                 const std::shared_ptr<Affinity>& affinity)
    : Execution(model->program.device.gate),
      runtime_(model->runtime),
      device_(model->program.device),
      threads_(device_.host().threads),
      sequencer_(std::move(sequencer)),
      affinity_(affinity ? affinity : model->affinity),
      line_(affinity_     ? affinity_->line
            : model->line ? model->line
                          : model->entrance),
      is_remote_(model->deployment != nullptr),
      model_(std::move(model)),
      program_(&model_->program),
      remote_scope_(is_remote_ ? std::make_unique<RemoteScope>() : nullptr) {}

Request::~Request() = default;

void Request::feed_back(std::span<const ir::Carry> feedback) {
  if (remote_scope_) remote_scope_->feedback.assign(feedback.begin(), feedback.end());
}

std::optional<TimePoint> Request::deadline_for(const LoadedModel& model,
                                               const RequestOptions& options) {
  if (!options.deadline || *options.deadline > longest_wait) return std::nullopt;
  const Gate::Pass pass = model.runtime->gate().try_enter();
  if (!pass) return std::nullopt;
  return after(model.runtime->control.now(), options.deadline);
}

bool Request::admit(Inputs inputs, std::optional<TimePoint> deadline, bool caller_waits) {
  self_ = shared_from_this();
  ++device_.requests.made;
  pass_ = device_.gate.try_enter();
  try {
    if (!pass_) throw why_stopped();
    if (place_in_queue_ > runtime_->options.queue_limit) {
      fail(ErrorCode::overloaded,
           "the model has {} unfinished requests, which is the runtime's queue_limit; a stream "
           "waits for room instead",
           runtime_->options.queue_limit);
    }
    if (caller_waits) note_caller();
    // One that holds up a thread of the pool must not be kept waiting for others' sake.
    if (!caller_waits || ExecutionUnit::current() == nullptr) account = model_->account;
    if (caller_waits && line_) line_->refuse_own_operator();
    inputs_ = program_->signature.arrange(std::move(inputs));
    model_->fetch_residents(inputs_);
    if (deadline && *deadline <= runtime_->control.now()) {
      stop_reason_ = ErrorCode::deadline_exceeded;
      throw why_stopped();
    }
    choose_program();
    if (SharedProducts* const shared = program_->frames->shared_products();
        shared != nullptr && account != Account::none) {
      ticket.sweep = &shared->admit();
    }
    program_->signature.widen_foreign_caches(inputs_);
    if (deadline) program_->supervisor.watch(self_, *deadline);
    deadline_ = deadline;
    return !line_ || line_->enter(*this);
  } catch (...) {
    finish(Result(current_error()));
    return false;
  }
}

void Request::choose_program() {
  inspection_ = runtime_->inspect(model_->watchers.snapshot(), model_->written.name(),
                                  model_->options.device, std::move(observer_));
  if (inspection_ && inspection_->program() != nullptr) program_ = inspection_->program();
}

void Request::submit(Inputs inputs, std::optional<TimePoint> deadline) {
  if (admit(std::move(inputs), deadline, threads_.is_synchronous())) threads_.post(*this);
  if (!threads_.is_synchronous()) return;
  see_through([&](TimePoint limit) { return threads_.work_until(this, concluded_, limit); });
}

const Result& Request::run_here(Inputs inputs, std::optional<TimePoint> deadline) {
  if (threads_.is_synchronous()) {
    submit(std::move(inputs), deadline);
  } else if (admit(std::move(inputs), deadline, true)) {
    threads_.work_on(*this, done_, Interrupts::due());
  }
  see_through([&](TimePoint limit) { return done_.wait(limit); });
  return *wait();
}

void Request::see_through(FunctionRef<bool(TimePoint)> wait_until) {
  if (Interrupts::outlast(wait_until)) return;
  cancel();
  wait_until(never);
}

void Request::run(ExecutionUnit& unit) noexcept {
  if (result_) return conclude();
  try {
    if (is_stopped()) throw why_stopped();
    frame_ = program_->frames->take(*program_->plan);
  } catch (...) {
    return finish(Result(current_error()));
  }
  frame_->start(*this, [&](std::size_t input) { return std::move(inputs_[input]); }, unit);
}

void Request::stop(ErrorCode reason) {
  if (ErrorCode none = not_stopped; !stop_reason_.compare_exchange_strong(none, reason)) return;
  if (is_done()) return;
  if (is_remote_) runtime_->note_stop();
  // A loop that has yielded may be far back in the queue, and has only to notice.
  if (!(line_ && line_->withdraw(*this)) && !threads_.withdraw(*this)) return threads_.hurry(*this);
  // It never started, so waiters need not wait for a slot. Callbacks do, as they may take long.
  inputs_.clear();
  result_.emplace(why_stopped());
  if (!sequencer_) reveal();
  threads_.post_urgently(*this);
}

void Request::complete(const Payload& ending, std::span<Envelope> results,
                       ExecutionUnit& /*unit*/) noexcept {
  const auto gather = [&] {
    if (ending.failure) return Result(*ending.failure);
    try {
      Outputs outputs;
      for (const ir::Terminal& output : program_->plan->outline->outputs) {
        outputs.add(output.port.name, std::move(results[outputs.size()].payload().value));
      }
      return Result(std::move(outputs));
    } catch (...) {
      return Result(current_error());
    }
  };
  Result result = gather();
  for (Envelope& envelope : results) envelope.payload() = {};
  finish(std::move(result));
}

void Request::finish(Result result) noexcept {
  if (frame_) program_->frames->put_back(std::move(frame_));
  inputs_.clear();
  result_.emplace(std::move(result));
  conclude();
}

void Request::conclude() noexcept {
  ++(result_ && result_->ok() ? device_.requests.succeeded : device_.requests.failed);
  if (place_in_queue_ > 0) --model_->queued;
  if (ticket.sweep != nullptr) ticket.sweep->dismiss(ticket);
  if (line_) line_->leave(*this);
  if (deadline_) program_->supervisor.forget(*this, *deadline_);
  if (pass_) device_.note_activity();
  inspection_.reset();
  affinity_.reset();
  remote_scope_.reset();
  model_.reset();
  concluded_.complete();
  if (sequencer_) {
    // The last request that it delivers may be what keeps it alive.
    std::shared_ptr(sequencer_)->finished(*this);
  } else {
    deliver();
  }
}

void Request::deliver() noexcept {
  const std::shared_ptr<Request> self = std::move(self_);
  const Gate::Pass pass = std::move(pass_);
  announce();
}

void Request::refuse_deadlock() const {
  if (sequencer_) sequencer_->refuse_own_callback("wait for");
  if (line_) line_->refuse_own_operator();
}

}  // namespace troupe::actors
