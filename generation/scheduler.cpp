#include "generation/scheduler.hpp"

#include <algorithm>

#include "text/refuse.hpp"

namespace troupe::generation {
namespace {

constexpr std::size_t most_waiting = 65'536;
constexpr std::size_t tokens_reserved_at_once = 256;

Error cancellation() { return {ErrorCode::cancelled, "the request was cancelled"}; }

/// For a sequence that ends before it is complete. If its last run succeeded, it was cancelled.
Error ending_of(const Result& result) { return result.ok() ? cancellation() : result.error(); }

/// Counts a loss of its caches. The sequence itself may be what brings its workers down.
bool survives_loss(Sequence& sequence) {
  constexpr int most_losses = 8;
  Sequence::Standing& standing = sequence.standing;
  const std::size_t tokens = sequence.tokens().size();
  if (std::exchange(standing.tokens_at_loss, tokens) != tokens) standing.losses = 0;
  return ++standing.losses < most_losses;
}

}  // namespace

Scheduler::Scheduler(DecodingLoop decoding, const GeneratorOptions& options,
                     std::size_t runtime_memory)
    : loop(std::move(decoding)),
      prefixes(loop, options.prefix_cache_limit.value_or(
                         std::min<std::size_t>(runtime_memory / 4, 1 << 30))),
      memory_limit_(options.memory_limit.value_or(runtime_memory / 2)),
      max_running_(options.max_running),
      places_(max_running_) {}

void Scheduler::submit(std::shared_ptr<Sequence> sequence) {
  {
    const std::scoped_lock lock(mutex_);
    if (waiting_.size() >= most_waiting)
      text::refuse(ErrorCode::overloaded, "the generator has {} requests waiting", most_waiting);
    note_deadline(*sequence);
    waiting_.push_back(std::move(sequence));
  }
  dispatch();
}

void Scheduler::cancel(const std::shared_ptr<Sequence>& sequence) {
  std::unique_lock lock(mutex_);
  sequence->standing.is_cancelled = true;
  const std::optional<Pending> under_way = sequence->standing.run;
  const bool was_waiting = !under_way && std::erase(waiting_, sequence) > 0;
  lock.unlock();
  if (under_way) under_way->cancel();
  if (!was_waiting) return;
  dispatch();
  sequence->end(cancellation());
}

void Scheduler::dispatch() {
  while (const std::shared_ptr<Sequence> sequence = admit()) {
    const std::variant<Pending, Result> started = try_to_run(sequence);
    // When every run ends at once, as at shutdown, callbacks would nest as deep as the queue is
    // long.
    if (const auto* const result = std::get_if<Result>(&started)) {
      if (settle(sequence, *result)) sequence->end(ending_of(*result));
      continue;
    }
    std::get<Pending>(started).then([self = shared_from_this(), sequence](const Result& result) {
      const bool ends = self->settle(sequence, result);
      self->dispatch();
      if (ends) sequence->end(ending_of(result));
    });
  }
}

std::shared_ptr<Sequence> Scheduler::admit() {
  const std::scoped_lock lock(mutex_);
  // One that is overdue starts out of turn, so that the runtime ends it on a thread of its own.
  auto next = waiting_.end();
  if (const Clock::time_point now = Clock::now(); now >= next_deadline_.load()) {
    next = std::ranges::find_if(waiting_, [&](const auto& each) {
      return each->deadline().value_or(Clock::time_point::max()) <= now;
    });
    if (next == waiting_.end()) {
      next_deadline_ = Clock::time_point::max();
      for (const auto& each : waiting_) note_deadline(*each);
    }
  }
  if (next == waiting_.end()) {
    next = waiting_.begin();
    if (waiting_.empty() || running_ >= places_ || !reserve(**next, running_ == 0)) return nullptr;
  }
  std::shared_ptr<Sequence> sequence = std::move(*next);
  waiting_.erase(next);
  ++admissions_;
  sequence->standing.alone_since = running_++ == 0 ? std::optional(admissions_) : std::nullopt;
  return sequence;
}

std::variant<Pending, Result> Scheduler::try_to_run(const std::shared_ptr<Sequence>& sequence) try {
  const std::string& scope = sequence->scope();
  const DecoderState state = prefixes.find(scope, sequence->tokens());
  RequestOptions options;
  if (const std::optional<Clock::time_point>& deadline = sequence->deadline())
    options.deadline =
        std::max<Clock::duration>(*deadline - Clock::now(), std::chrono::milliseconds(1));
  // The caller and then the run's callback keep both alive.
  const Driver driver = [this, own = sequence.get()](const Logits& logits) {
    return step_of(*own, step(*own, logits));
  };
  Pending pending =
      loop.start(driver,
                 {.step = step_of(*sequence, sequence->resume(state.length)),
                  .state = state,
                  .history = std::span(sequence->tokens()).first(state.length),
                  .encoder_inputs = sequence->encoder_inputs(),
                  .candidates = sequence->enough_candidates(),
                  .needs_logits = sequence->needs_logits(),
                  .keeps_caches = prefixes.would_keep(scope, sequence->tokens().size())},
                 options);
  std::unique_lock lock(mutex_);
  sequence->standing.run = pending;
  const bool is_cancelled = sequence->standing.is_cancelled;
  lock.unlock();
  if (is_cancelled) pending.cancel();
  if (pending.done()) return Result(pending.wait());
  return pending;
} catch (const Error& error) {
  return Result(error);
} catch (const std::bad_alloc&) {
  return Result(Error(ErrorCode::out_of_memory, "there is no memory to start the request"));
}

Ids Scheduler::step(Sequence& sequence, const Logits& logits) {
  if (Clock::now() >= next_deadline_.load(std::memory_order_relaxed)) dispatch();
  Ids next = sequence.advance(logits);
  if (next.empty() || sequence.tokens().size() <= sequence.standing.reserved) return next;
  const std::scoped_lock lock(mutex_);
  return reserve(sequence, running_ == 1) ? next : Ids();
}

Step Scheduler::step_of(const Sequence& sequence, Ids tokens) const {
  return {std::move(tokens), loop.is_on_workers() ? sequence.sampling() : std::nullopt};
}

bool Scheduler::settle(const std::shared_ptr<Sequence>& sequence, const Result& result) {
  const bool lacked_memory = !result.ok() && result.error().code() == ErrorCode::out_of_memory;
  const bool freed_memory = lacked_memory && prefixes.clear();
  const bool was_lost = !result.ok() && result.error().code() == ErrorCode::state_lost;
  if (was_lost) prefixes.forget(sequence->scope());
  if (result.ok()) {
    DecoderState state{{}, sequence->length()};
    for (const NamedValue& output : result.outputs()) state.caches.push_back(output.value.tensor());
    if (state.caches.front().size() > 0)
      prefixes.keep(sequence->scope(), sequence->tokens(), std::move(state));
  }

  const std::scoped_lock lock(mutex_);
  Sequence::Standing& standing = sequence->standing;
  --running_;
  reserved_ -= bytes_of(*sequence, std::exchange(standing.reserved, 0));
  standing.run.reset();
  const bool may_fit_later = lacked_memory && (freed_memory || standing.alone_since != admissions_);
  const bool tries_again = may_fit_later || (was_lost && survives_loss(*sequence));
  if (sequence->is_complete() || standing.is_cancelled || (!result.ok() && !tries_again)) {
    places_ = std::min(places_ + 1, max_running_);
    return true;
  }
  if (lacked_memory) places_ = std::max<std::size_t>(running_, 1);
  note_deadline(*sequence);
  waiting_.push_front(sequence);
  return false;
}

bool Scheduler::reserve(Sequence& sequence, bool must) {
  const std::size_t tokens =
      std::min(sequence.tokens().size() + tokens_reserved_at_once, sequence.longest());
  const std::size_t more =
      bytes_of(sequence, tokens) - bytes_of(sequence, sequence.standing.reserved);
  if (!must && reserved_ + more > memory_limit_) return false;
  reserved_ += more;
  sequence.standing.reserved = tokens;
  return true;
}

std::size_t Scheduler::bytes_of(const Sequence& sequence, std::size_t tokens) const {
  // A cache doubles its room as it grows, and is copied once more if it is to be kept.
  return tokens == 0 ? 0 : (sequence.scope().empty() ? 2 : 3) * loop.bytes_for(tokens);
}

void Scheduler::note_deadline(const Sequence& sequence) {
  if (const std::optional<Clock::time_point>& deadline = sequence.deadline())
    next_deadline_ = std::min(next_deadline_.load(), *deadline);
}

}  // namespace troupe::generation
