#include "actors/pipeline/stage_queue.hpp"

#include <algorithm>

#include "actors/pipeline/stream_state.hpp"

namespace troupe::actors {
namespace {

using Kind = Token::Kind;
using Role = WiredStage::Role;

/// With this many reports stuck behind an item, a channel blocks whatever its policy.
constexpr std::size_t most_reports = 4096;
/// With this many items that it cannot pass on, an expansion waits.
constexpr std::size_t most_parts_ahead = 64;

}  // namespace

StageQueue::StageQueue(StreamState& owner, StageState& place)
    : stream(owner), stage(place), listing(*this), exchange_(place.exchange) {
  if (wired().joins()) junction_.emplace(exchange_, wired());
}

bool StageQueue::empty() const {
  return waiting_.empty() && started_.empty() && (!junction_ || junction_->empty());
}

void StageQueue::advance() {
  while (pass_on() || skip() || join()) {
  }
  if (!waiting_.empty() && next().deadline > exchange_.now()) {
    exchange_.wake_at(next().deadline, stream);
  }
  stage.list(*this, offer(), waiting_.count(Kind::item));
  release_sources();
  for (const std::size_t number : wired().paces) stream.touch(stream.queue_at(number));
}

void StageQueue::release_sources() {
  for (std::size_t port = 0; const std::size_t number : wired().sources) {
    StageQueue& source = stream.queue_at(number);
    if (source.is_held_up() && accepts(port, source.started_.front())) stream.touch(source);
    ++port;
  }
}

// Coming in.

bool StageQueue::is_part(const Token& token) const {
  return wired().role == Role::gather && token.level > wired().lineage.size();
}

bool StageQueue::completes_parts(const Token& token) const {
  if (wired().role != Role::gather) return false;
  return token.kind == Kind::end
             ? !parts_.empty()
             : token.kind == Kind::origin && token.level == wired().lineage.size();
}

bool StageQueue::accepts(std::size_t port, const Token& token) const {
  return junction_ ? junction_->accepts(port) : channel_accepts(token);
}

bool StageQueue::channel_accepts(const Token& token) const {
  if (is_part(token)) return true;
  if (held(Kind::failure) >= most_reports) return false;
  if (token.kind == Kind::item || completes_parts(token)) {
    return wired().declared.channel.overload != Overload::block || !is_full();
  }
  return token.kind != Kind::origin || held(Kind::origin) < stage.window() ||
         held(Kind::origin) < stage.capacity();
}

void StageQueue::receive(std::size_t port, TokenQueue& from) {
  stream.touch(*this);
  junction_ ? junction_->receive(port, from) : admit(from);
}

bool StageQueue::join() {
  if (!junction_ || !junction_->is_complete() || !channel_accepts(junction_->leader())) {
    return false;
  }
  TokenQueue joined;
  junction_->join(joined);
  admit(joined);
  return true;
}

void StageQueue::admit(TokenQueue& from) {
  Token& token = from.front();
  if (wired().role == Role::gather) return gather(from);
  const bool is_spent = wired().role == Role::results &&
                        (token.kind == Kind::origin ||
                         (token.kind == Kind::end && ++ended_sources_ < wired().sources.size()));
  if (!is_spent) return enqueue(from);
  exchange_.discard(token);
  from.pop_front();
}

void StageQueue::gather(TokenQueue& from) {
  Token& token = from.front();
  if (is_part(token)) {
    parts_.push_back(token.failure ? Result(*token.failure) : Result(std::move(token.fields)));
    return from.pop_front();
  }
  if (token.kind == Kind::end && !parts_.empty()) {
    TokenQueue flushed;
    flushed.push_back(
        {.kind = Kind::origin, .level = wired().lineage.size(), .sequence = token.sequence});
    gather(flushed);
  }
  token.parts = std::exchange(parts_, {});
  if (completes_parts(token)) from.change(token, Kind::item);
  if (token.kind == Kind::failure) exchange_.discard(token);
  enqueue(from);
}

void StageQueue::enqueue(TokenQueue& from) {
  const bool overflows = from.front().kind == Kind::item && is_full();
  Token& token = *waiting_.take_front(from);
  token.arrival = exchange_.now();
  if (!overflows) return;
  if (wired().declared.channel.overload == Overload::refuse) {
    fail(waiting_, token, stage.refused, &Tally::dropped);
  } else {
    fail(waiting_, *std::ranges::find(waiting_, Kind::item, &Token::kind), stage.dropped,
         &Tally::dropped);
  }
}

// Being worked on.

bool StageQueue::is_work(const Token& token) const {
  if (token.kind == Kind::item || wired().role == Role::results) return true;
  return token.kind == Kind::end && wired().role == Role::per_stream && has_started_ &&
         !stream.has_stopped(token);
}

bool StageQueue::skip() {
  if (waiting_.empty()) return false;
  Token& token = waiting_.front();
  if (token.kind == Kind::item && stream.has_stopped(token)) {
    fail(waiting_, token, stream.stop_reason(), &Tally::cancelled);
  } else if (stage.has_expired(token)) {
    fail(waiting_, token, stage.expired, &Tally::expired);
  }
  if (is_work(token)) return false;
  started_.take_front(waiting_);
  return true;
}

bool StageQueue::is_busy() const {
  return waiting_.count(Kind::item) > 0 || started_.count(Kind::item) >= stage.prompt_window();
}

bool StageQueue::is_ahead() const {
  if (wired().declared.channel.overload != Overload::keep_latest) return false;
  return running_ >= stage.prompt_window() ||
         std::ranges::any_of(wired().paced_by,
                             [&](std::size_t number) { return stream.queue_at(number).is_busy(); });
}

std::size_t StageQueue::offer() const {
  if (waiting_.empty() || is_held_up() || is_ahead()) return 0;
  if (is_running() && stage.is_crowded()) return 0;
  const std::size_t window = stage.window();
  if (window == 1) return is_running() ? 0 : 1;
  return std::min(waiting_.count(Kind::item),
                  window - std::min(window, started_.count(Kind::item)));
}

Task StageQueue::start() noexcept {
  const auto token = started_.take_front(waiting_);
  token->is_running = has_started_ = true;
  ++running_;
  return {this, token, exchange_.now()};
}

bool StageQueue::has_room_for_part(const Task& task) const {
  return &started_.front() == &*task.token ||
         started_.count(Kind::item) < running_ + most_parts_ahead;
}

void StageQueue::add_part(const Task& task, Item part) {
  started_.insert(task.token, {.kind = Kind::item,
                               .level = wired().lineage.size(),
                               .sequence = task.token->sequence,
                               .deadline = task.token->deadline,
                               .fields = std::move(part)});
}

void StageQueue::finish(const Task& task) {
  auto token = task.token;
  token->is_running = false;
  --running_;
  const bool is_item = token->kind == Kind::item;
  if (is_item) stage.tally.latency.add(exchange_.now() - token->arrival);

  if (!task.failure) {
    if (!is_item) return;
    ++stage.tally.succeeded;
    if (wired().is_gathered) return started_.change(*token, Kind::origin);
    if (wired().expands()) started_.erase(token);
    return;
  }
  if (token->kind == Kind::end) {
    started_.insert(
        token,
        {.kind = Kind::item, .level = wired().lineage.size() - 1, .sequence = token->sequence});
    --token;
  }
  if (stream.has_stopped(*token)) {
    fail(started_, *token, stream.stop_reason(), &Tally::cancelled);
  } else if (stage.has_expired(*token) && task.failure->code() == ErrorCode::deadline_exceeded) {
    fail(started_, *token, stage.expired, &Tally::expired);
  } else {
    fail(started_, *token, task.failure, &Tally::failed);
    stream.note_failure(*token);
  }
}

void StageQueue::fail(TokenQueue& tokens, Token& token, const Failure& failure,
                      Count count) noexcept {
  exchange_.discard(token);
  token.failure = failure;
  tokens.change(token, Kind::failure);
  ++(stage.tally.*count);
  if (token.fate && !token.fate->failure) *token.fate = {failure, stage.number};
}

// Going out.

bool StageQueue::targets_accept(const Token& token) const {
  return std::ranges::all_of(wired().targets, [&](const WiredStage::Target& target) {
    return stream.queue_at(target.stage).accepts(target.port, token);
  });
}

bool StageQueue::targets_refuse_items() const {
  return std::ranges::any_of(wired().targets, [&](const WiredStage::Target& target) {
    const StageQueue& queue = stream.queue_at(target.stage);
    return !queue.junction_ && queue.wired().declared.channel.overload == Overload::refuse &&
           queue.is_full();
  });
}

bool StageQueue::pass_on() {
  if (!is_held_up() || !targets_accept(started_.front())) return false;
  const std::span targets(wired().targets);
  if (targets.empty()) {
    started_.pop_front();
    return true;
  }
  Token& token = started_.front();
  token.sender = stage.number;
  if (targets.size() > 1 && !token.fate) token.fate = std::make_shared<Fate>();
  for (const WiredStage::Target& target : targets.first(targets.size() - 1)) {
    TokenQueue copy;
    copy.push_back(token);
    stream.queue_at(target.stage).receive(target.port, copy);
  }
  stream.queue_at(targets.back().stage).receive(targets.back().port, started_);
  return true;
}

void StageQueue::clear() noexcept {
  if (junction_) junction_->clear();
  while (!waiting_.empty()) started_.take_front(waiting_);
  for (auto next = started_.begin(); next != started_.end();) {
    const auto token = next++;
    if (token->is_running) continue;
    exchange_.discard(*token);
    started_.erase(token);
  }
  stage.list(*this, 0, 0);
}

}  // namespace troupe::actors
