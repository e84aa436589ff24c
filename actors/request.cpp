#include "actors/request.hpp"

#include "actors/frame.hpp"
#include "actors/sequencer.hpp"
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
    : runtime_(model->runtime),
      gate_(runtime_->gate),
      threads_(runtime_->device->threads),
      sequencer_(std::move(sequencer)),
      model_(std::move(model)) {}

Request::~Request() = default;

std::optional<Request::TimePoint> Request::deadline_for(const LoadedModel& model,
                                                        const RequestOptions& options) {
  if (!options.deadline || *options.deadline > longest_wait) return std::nullopt;
  const Gate::Pass pass = model.runtime->gate.enter();
  if (!pass) return std::nullopt;
  return model.runtime->host.now() + std::max(*options.deadline, std::chrono::nanoseconds::zero());
}

bool Request::admit(Inputs inputs, std::optional<TimePoint> deadline) {
  self_ = shared_from_this();
  pass_ = gate_.enter();
  try {
    if (!pass_) throw why_stopped();
    inputs_ = model_->signature.arrange(std::move(inputs));
    if (deadline && *deadline <= runtime_->host.now()) {
      stop_reason_ = ErrorCode::deadline_exceeded;
      throw why_stopped();
    }
    if (deadline) model_->supervisor.watch(self_, *deadline);
    deadline_ = deadline;
    return true;
  } catch (...) {
    finish(Result(current_error()));
    return false;
  }
}

void Request::submit(Inputs inputs, std::optional<TimePoint> deadline) {
  if (admit(std::move(inputs), deadline)) threads_.post(*this);
}

const Result& Request::run_here(Inputs inputs, std::optional<TimePoint> deadline) {
  if (admit(std::move(inputs), deadline)) threads_.work_on(*this, done_);
  return *wait();
}

void Request::run(Worker& worker) noexcept {
  if (result_) return conclude();
  try {
    if (is_stopped()) throw why_stopped();
    frame_ = model_->frames->take(*model_->plan);
  } catch (...) {
    return finish(Result(current_error()));
  }
  frame_->start(*this, inputs_, worker);
}

void Request::stop(ErrorCode reason) {
  if (ErrorCode none = not_stopped; !stop_reason_.compare_exchange_strong(none, reason)) return;
  if (is_done()) return;
  // A loop that has yielded may be far back in the queue, and has only to notice.
  if (!threads_.withdraw(*this)) return threads_.hurry(*this);
  // It never started, so waiters need not wait for a slot. Callbacks do, as they may take long.
  inputs_.clear();
  result_.emplace(why_stopped());
  if (!sequencer_) reveal();
  threads_.post_urgently(*this);
}

Error Request::why_stopped() const {
  switch (stop_reason_.load()) {
    case ErrorCode::cancelled: return {ErrorCode::cancelled, "the request was cancelled"};
    case ErrorCode::deadline_exceeded:
      return {ErrorCode::deadline_exceeded, "the request's deadline passed"};
    default: return {ErrorCode::shut_down, "the runtime has shut down"};
  }
}

void Request::finish(Result result) noexcept {
  if (frame_) model_->frames->put_back(std::move(frame_));
  inputs_.clear();
  result_.emplace(std::move(result));
  conclude();
}

void Request::conclude() noexcept {
  if (deadline_) model_->supervisor.forget(*this, *deadline_);
  if (pass_) runtime_->supervisor.note_activity();
  if (pass_ && model_->gpu != nullptr) model_->gpu->supervisor.note_activity();
  model_.reset();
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
  ++deliveries_on_this_thread;
  for (const Callback& callback : std::exchange(callbacks_, {})) call_guarded(callback, *wait());
  --deliveries_on_this_thread;
}

const Result* Request::wait(std::optional<TimePoint> limit) {
  if (!done_) {
    if (sequencer_ && !limit) sequencer_->refuse_own_callback("wait for");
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
