#include "actors/request.hpp"

#include "actors/frame.hpp"
#include "actors/observing/inspection.hpp"
#include "actors/sequencer.hpp"
#include "actors/worker.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {
namespace {

thread_local int deliveries_on_this_thread = 0;

void call_guarded(const Request::Callback& callback, const Result& result) noexcept {
  try {
    callback(result);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // There is nobody to tell, and the other callbacks must still run.
  }
}

}  // namespace

Request::Request(std::shared_ptr<LoadedModel> model, std::shared_ptr<Sequencer> sequencer)
    : Execution(model->runtime->gate),
      runtime_(model->runtime),
      threads_(runtime_->device->threads),
      sequencer_(std::move(sequencer)),
      line_(model->line),
      model_(std::move(model)),
      program_(&model_->program) {}

Request::~Request() = default;

std::optional<Request::TimePoint> Request::deadline_for(const LoadedModel& model,
                                                        const RequestOptions& options) {
  if (!options.deadline || *options.deadline > longest_wait) return std::nullopt;
  const Gate::Pass pass = model.runtime->gate.enter();
  if (!pass) return std::nullopt;
  return model.runtime->host.now() + std::max(*options.deadline, std::chrono::nanoseconds::zero());
}

bool Request::admit(Inputs inputs, std::optional<TimePoint> deadline, bool caller_waits) {
  self_ = shared_from_this();
  pass_ = runtime_->gate.enter();
  try {
    if (!pass_) throw why_stopped();
    if (caller_waits) note_caller();
    if (caller_waits && line_) line_->refuse_own_operator();
    inputs_ = program_->signature.arrange(std::move(inputs));
    if (deadline && *deadline <= runtime_->host.now()) {
      stop_reason_ = ErrorCode::deadline_exceeded;
      throw why_stopped();
    }
    choose_program();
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
                                  model_->options.device);
  if (inspection_ && inspection_->program() != nullptr) program_ = inspection_->program();
}

void Request::submit(Inputs inputs, std::optional<TimePoint> deadline) {
  if (admit(std::move(inputs), deadline, threads_.is_synchronous())) threads_.post(*this);
  if (threads_.is_synchronous()) threads_.work_until(this, concluded_);
}

const Result& Request::run_here(Inputs inputs, std::optional<TimePoint> deadline) {
  if (threads_.is_synchronous()) {
    submit(std::move(inputs), deadline);
  } else if (admit(std::move(inputs), deadline, true)) {
    threads_.work_on(*this, done_);
  }
  return *wait();
}

void Request::run(Worker& worker) noexcept {
  if (result_) return conclude();
  try {
    if (is_stopped()) throw why_stopped();
    frame_ = program_->frames->take(*program_->plan);
  } catch (...) {
    return finish(Result(current_error()));
  }
  frame_->start(*this, [&](std::size_t input) { return std::move(inputs_[input]); }, worker);
}

void Request::stop(ErrorCode reason) {
  if (ErrorCode none = not_stopped; !stop_reason_.compare_exchange_strong(none, reason)) return;
  if (is_done()) return;
  // A loop that has yielded may be far back in the queue, and has only to notice.
  if (!(line_ && line_->withdraw(*this)) && !threads_.withdraw(*this)) return threads_.hurry(*this);
  // It never started, so waiters need not wait for a slot. Callbacks do, as they may take long.
  inputs_.clear();
  result_.emplace(why_stopped());
  if (!sequencer_) reveal();
  threads_.post_urgently(*this);
}

void Request::complete(const Payload& ending, std::span<Envelope> results,
                       Worker& /*worker*/) noexcept {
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
  if (line_) line_->leave(*this);
  if (deadline_) program_->supervisor.forget(*this, *deadline_);
  if (pass_) runtime_->note_activity(program_->gpu);
  inspection_.reset();
  model_.reset();
  concluded_.store(true, std::memory_order_release);
  if (sequencer_) {
    // The last request that it delivers may be what keeps it alive.
    std::shared_ptr(sequencer_)->finished(*this);
  } else {
    deliver();
  }
}

void Request::reveal() {
  const std::scoped_lock lock(mutex_);
  done_ = true;
  revealed_.notify_all();
}

void Request::deliver() noexcept {
  const std::shared_ptr<Request> self = std::move(self_);
  const Gate::Pass pass = std::move(pass_);
  reveal();
  if (callbacks_.empty()) return;
  const Visit visit(nullptr);
  ++deliveries_on_this_thread;
  for (const Callback& callback : std::exchange(callbacks_, {})) call_guarded(callback, *wait());
  --deliveries_on_this_thread;
}

const Result* Request::wait(std::optional<TimePoint> limit) {
  if (!done_) {
    if (sequencer_ && !limit) sequencer_->refuse_own_callback("wait for");
    if (line_ && !limit) line_->refuse_own_operator();
    const ThreadPool::Blocking slot;
    std::unique_lock lock(mutex_);
    if (limit) {
      revealed_.wait_until(lock, *limit, [&] { return is_done(); });
    } else {
      revealed_.wait(lock, [&] { return is_done(); });
    }
  }
  return done_ && result_ ? &*result_ : nullptr;
}

void Request::then(Callback callback) {
  require(callback != nullptr, "the callback is empty");
  std::unique_lock lock(mutex_);
  if (!done_) {
    callbacks_.push_back(std::move(callback));
    return;
  }
  lock.unlock();
  call_guarded(callback, *wait());
}

bool Request::is_delivering() { return deliveries_on_this_thread > 0; }

}  // namespace troupe::actors
