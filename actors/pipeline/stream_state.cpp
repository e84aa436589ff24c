#include "actors/pipeline/stream_state.hpp"

#include <algorithm>

#include "actors/pipeline/pipeline_core.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"

namespace troupe::actors {
namespace {

using Kind = Token::Kind;

std::string_view why_closed(StreamEnd end) {
  switch (end) {
    case StreamEnd::closed: return "has been closed";
    case StreamEnd::idle: return "was idle for too long";
    case StreamEnd::failed: return "has ended, because an item failed";
    default: return "has been stopped";
  }
}

Failure backwards(const StageQueue& source, std::optional<Timestamp> timestamp) {
  return std::make_shared<Error>(
      ErrorCode::invalid_argument,
      fmt::format("the item's timestamp runs backwards: it is {} ns, and source {} has had {} ns",
                  timestamp.value_or(Timestamp()).count(),
                  in_quotes(source.stage.wired().declared.name),
                  source.latest_timestamp.value_or(Timestamp()).count()));
}

}  // namespace

StreamState::StreamState(std::shared_ptr<PipelineCore> core, std::string name,
                         PipelineStreamOptions options)
    : key(std::move(name)),
      priority(options.priority),
      core_(std::move(core)),
      exchange_(core_->exchange),
      options_(std::move(options)) {
  for (StageState& stage : core_->stages) queues_.emplace_back(*this, stage);
  touched_.reserve(queues_.size());
  spare_end_.push_back({Kind::end});
}

// What the application calls.

std::size_t StreamState::source_named(const std::string& name) const {
  const std::vector<std::string>& names = core_->options.sources;
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "the pipeline has no source {}{}", in_quotes(name),
          suggestion(name, names));
  return found - names.begin();
}

bool StreamState::push(std::size_t source, std::optional<Timestamp> timestamp, Item item,
                       const RequestOptions& options, bool may_wait) {
  Exchange::Lock lock(exchange_);
  StageQueue& queue = queue_at(source);
  const TimePoint pushed = exchange_.now();
  const TimePoint deadline = after(pushed, options.deadline);
  const auto has_closed = [&] { return phase_ != Phase::open; };
  const auto has_room = [&] {
    return has_closed() || (queue.empty() && queue.targets_accept({Kind::item}));
  };
  if (!has_room()) {
    if (!may_wait) return false;
    exchange_.refuse_own_wait("wait for room in a channel");
    // An item that has expired takes no room, but its report does.
    if (!lock.wait(changed_, has_room, deadline)) {
      lock.wait(changed_, [&] { return has_closed() || queue.empty(); });
    }
  }
  require_open();
  const bool is_refused = queue.targets_refuse_items();
  if (is_refused && !may_wait) return false;
  const bool runs_backwards = timestamp && timestamp < queue.latest_timestamp;
  change(queue, [&] {
    Token token = next_token(source, runs_backwards ? Kind::failure : Kind::item, pushed);
    token.provenance.timestamp = timestamp;
    token.deadline = deadline;
    if (runs_backwards) {
      token.failure = backwards(queue, timestamp);
    } else {
      token.fields = std::move(item);
      queue.latest_timestamp = std::max(queue.latest_timestamp, timestamp);
    }
    queue.add(std::move(token));
    ++pushes_;
  });
  return !is_refused && !runs_backwards;
}

void StreamState::require_open() const {
  if (phase_ == Phase::open) return;
  if (stop_reason_ && stop_reason_->code() == ErrorCode::shut_down) throw Error(*stop_reason_);
  fail(ErrorCode::invalid_argument, "stream {} {}", in_quotes(key), why_closed(end_));
}

void StreamState::drain() {
  exchange_.refuse_own_wait("drain a stream");
  Exchange::Lock lock(exchange_);
  lock.wait(changed_,
            [&] { return phase_ == Phase::ended || (phase_ == Phase::open && occupied_ == 0); });
}

void StreamState::close() {
  const Exchange::Lock lock(exchange_);
  seal();
}

void StreamState::cancel() {
  const Exchange::Lock lock(exchange_);
  stop(core_->was_cancelled);
}

StreamEnd StreamState::wait() {
  Exchange::Lock lock(exchange_);
  if (phase_ != Phase::ended) exchange_.refuse_own_wait("wait for a stream");
  lock.wait(changed_, [&] { return phase_ == Phase::ended; });
  return end_;
}

bool StreamState::is_open() {
  const Exchange::Lock lock(exchange_);
  return phase_ == Phase::open;
}

// What the actors call.

Task StreamState::start(StageQueue& queue) noexcept {
  const Task task = queue.start();
  refresh(queue);
  if (is_end(task)) {
    phase_ = Phase::ending;
    core_->note_ending(*this);
  }
  return task;
}

void StreamState::emit(const Task& task, Item part) {
  const Token& token = *task.token;
  Exchange::Lock lock(exchange_);
  // Without threads of its own, the runtime would have nobody to make room.
  if (exchange_.threads().counts_slots()) {
    lock.wait(
        changed_, [&] { return has_stopped(token) || task.queue->has_room_for_part(task); },
        token.deadline);
  }
  if (has_stopped(token)) throw Error(*stop_reason_);
  if (token.deadline <= exchange_.now()) {
    fail(ErrorCode::deadline_exceeded, "the item's deadline passed");
  }
  change(*task.queue, [&] { task.queue->add_part(task, std::move(part)); });
}

void StreamState::finish(const Task& task) noexcept {
  if (!is_end(task)) return change(*task.queue, [&] { task.queue->finish(task); });
  phase_ = Phase::ended;
  exchange_.forget(*this);
  core_->note_ended(*this);
  changed_.notify();
}

void StreamState::note_failure(const Token& token) noexcept {
  if (options_.ends_on_failure) {
    mark_stopped(StreamEnd::failed, core_->follows_failure, token.sequence + 1);
  }
}

void StreamState::deliver(Token& token) const {
  const Delivery delivery{token.sequence, core_->stages[token.sender].wired().declared.name,
                          token.failure ? Result(*token.failure) : Result(std::move(token.fields)),
                          core_->options.sources[token.provenance.source],
                          token.provenance.timestamp};
  if (options_.on_result) options_.on_result(delivery);
}

void StreamState::deliver_end() {
  for (Entry& entry : queues_) {
    entry.queue.processor.reset();
    entry.queue.feedback.clear();
    entry.queue.affinity.reset();
    entry.queue.held.fields = {};
  }
  const auto on_result = std::exchange(options_.on_result, nullptr);
  if (const auto on_end = std::exchange(options_.on_end, nullptr)) on_end(end_);
}

// Opening and closing.

Token StreamState::next_token(std::size_t source, Kind kind, TimePoint pushed) const {
  return {
      .kind = kind,
      .sequence = pushes_,
      .provenance = {.source = source, .pushed = pushed, .path = core_->paths.extend(0, source)}};
}

void StreamState::begin_with(Item item, TimePoint deadline) noexcept {
  change(input(), [&] {
    Token token = next_token(0, Kind::item, exchange_.now());
    token.deadline = deadline;
    token.fields = std::move(item);
    input().add(std::move(token));
    ++pushes_;
    mark_closed(StreamEnd::closed);
  });
}

void StreamState::seal() noexcept {
  change(input(), [&] { mark_closed(StreamEnd::closed); });
}

void StreamState::stop(const Failure& failure) noexcept {
  const StreamEnd end =
      failure->code() == ErrorCode::cancelled ? StreamEnd::cancelled : StreamEnd::shut_down;
  change(input(), [&] { mark_stopped(end, failure, 0); });
}

void StreamState::mark_closed(StreamEnd reason) noexcept {
  if (phase_ != Phase::open) return;
  phase_ = Phase::closing;
  end_ = reason;
  core_->note_closed(*this);
}

void StreamState::mark_stopped(StreamEnd reason, const Failure& failure,
                               std::uint64_t first) noexcept {
  if (first >= first_stopped_) return;
  mark_closed(reason);
  end_ = reason;
  first_stopped_ = first;
  stop_reason_ = failure;
  for (Entry& entry : queues_) {
    touch(entry.queue);
    if (entry.queue.is_running()) entry.queue.stage.cancel_unwanted();
  }
}

// Moving tokens.

void StreamState::touch(StageQueue& queue) noexcept {
  Entry& entry = queues_[queue.stage.number];
  if (!std::exchange(entry.is_touched, true)) touched_.push_back(&entry);
}

void StreamState::change(StageQueue& queue, FunctionRef<void()> edit) noexcept {
  if (phase_ >= Phase::ending) return;
  try {
    touch(queue);
    edit();
    if (!is_abandoned_) advance_touched();
  } catch (...) {
    is_abandoned_ = true;
    mark_stopped(StreamEnd::failed, current_failure(), 0);
  }
  if (is_abandoned_) abandon();
  changed_.notify();
}

void StreamState::advance_touched() {
  if (phase_ == Phase::closing && !std::exchange(has_sent_end_, true)) {
    for (std::size_t source = 0; source < core_->options.sources.size(); ++source) {
      Token end = next_token(source, Kind::end, exchange_.now());
      end.provenance.timestamp = queue_at(source).latest_timestamp;
      queue_at(source).add(std::move(end));
      touch(queue_at(source));
    }
  }
  while (!touched_.empty()) {
    Entry& entry = *touched_.back();
    touched_.pop_back();
    entry.is_touched = false;
    entry.queue.advance();
    occupied_ -= std::exchange(entry.is_occupied, !entry.queue.empty()) ? 1 : 0;
    occupied_ += entry.is_occupied ? 1 : 0;
  }
  watch_idleness();
}

void StreamState::abandon() noexcept {
  if (spare_end_.empty()) return;
  for (Entry& entry : queues_) entry.queue.clear();
  if (std::ranges::any_of(queues_, &StageQueue::is_running, &Entry::queue)) return;
  results().add_end(spare_end_);
  results().stage.list(results(), 1, 0);
}

void StreamState::watch_idleness() {
  if (!options_.idle_timeout || phase_ != Phase::open) return;
  idle_since_ = occupied_ > 0 ? never : std::min(idle_since_, exchange_.now());
  if (occupied_ == 0) exchange_.wake_at(after(idle_since_, options_.idle_timeout), *this);
}

void StreamState::wake(ExecutionUnit* /*unit*/) noexcept {
  change(input(), [&] {
    for (Entry& entry : queues_) touch(entry.queue);
    if (idle_since_ != never && after(idle_since_, options_.idle_timeout) <= exchange_.now()) {
      mark_closed(StreamEnd::idle);
    }
  });
}

}  // namespace troupe::actors
