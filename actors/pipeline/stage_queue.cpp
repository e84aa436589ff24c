#include "actors/pipeline/stage_queue.hpp"

#include <algorithm>

#include "actors/pipeline/stream_state.hpp"
#include "actors/pipeline/time_junction.hpp"

namespace troupe::actors {
namespace {

using Kind = Token::Kind;
using Role = WiredStage::Role;

/// With this many reports stuck behind an item, a channel blocks whatever its policy.
constexpr std::size_t most_reports = 4096;
/// With this many items that it cannot pass on, an expansion waits.
constexpr std::size_t most_parts_ahead = 64;

Token gap_for(const Token& token) {
  return {.kind = Kind::gap,
          .level = token.level,
          .sequence = token.sequence,
          .provenance = token.provenance};
}

}  // namespace

StageQueue::StageQueue(StreamState& owner, StageState& place)
    : stream(owner), stage(place), listing(*this), exchange_(place.exchange) {
  if (const std::optional<TimeJoin>& by_time = wired().declared.by_time) {
    junction_ = std::make_unique<TimeJunction>(stage, *by_time);
  } else if (wired().joins()) {
    junction_ = std::make_unique<OrderJunction>(stage);
  }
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
  if (junction_) exchange_.wake_at(junction_->due(), stream);
  stage.list(*this, offer(), waiting_.count(Kind::item));
  release_sources();
  for (const std::size_t number : wired().paces) stream.touch(stream.queue_at(number));
}

void StageQueue::release_sources() {
  for (const std::size_t number : wired().sources) {
    StageQueue& source = stream.queue_at(number);
    if (source.is_held_up() && source.targets_accept(source.started_.front())) stream.touch(source);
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
  if (count(Kind::failure) >= most_reports) return false;
  const bool blocks = wired().declared.channel.overload == Overload::block;
  if (token.kind == Kind::item || completes_parts(token)) return !blocks || !is_full();
  if (token.kind == Kind::gap && !blocks) return count(Kind::gap) < most_reports;
  // Each of these stands for an item that is held somewhere.
  return (token.kind != Kind::origin && token.kind != Kind::gap) ||
         count(token.kind) < std::max(stage.window(), stage.capacity());
}

void StageQueue::receive(std::size_t port, TokenQueue& from) {
  stream.touch(*this);
  junction_ ? junction_->receive(port, from) : admit(from);
}

bool StageQueue::join() {
  const Token* const token = junction_ ? junction_->next() : nullptr;
  if (token == nullptr || !channel_accepts(*token)) return false;
  TokenQueue joined;
  junction_->take(joined);
  admit(joined);
  return true;
}

void StageQueue::admit(TokenQueue& from) {
  const Token& token = from.front();
  if (wired().role == Role::gather) return gather(from);
  const bool is_spent = wired().role == Role::results &&
                        (token.kind == Kind::origin ||
                         (token.kind == Kind::end && ++ended_sources_ < wired().sources.size()));
  is_spent ? exchange_.discard_front(from) : enqueue(from);
}

void StageQueue::gather(TokenQueue& from) {
  Token& token = from.front();
  if (is_part(token)) {
    if (token.kind != Kind::gap) {
      parts_.push_back(token.failure ? Result(*token.failure) : Result(std::move(token.fields)));
    }
    return from.pop_front();
  }
  if (token.kind == Kind::end && !parts_.empty()) {
    TokenQueue flushed;
    flushed.push_back({.kind = Kind::origin,
                       .level = wired().lineage.size(),
                       .sequence = token.sequence,
                       .provenance = token.provenance});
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
    stage.fail(waiting_, token, stage.refused, &Tally::dropped);
  } else {
    stage.fail(waiting_, *std::ranges::find(waiting_, Kind::item, &Token::kind), stage.dropped,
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
    stage.fail(waiting_, token, stream.stop_reason(), &Tally::cancelled);
  } else if (stage.has_expired(token)) {
    stage.fail(waiting_, token, stage.expired, &Tally::expired);
  }
  token.is_skipped = token.kind == Kind::item && to_skip_ > 0;
  if (token.is_skipped) {
    // It leaves the channel, and so must not pile up behind a slow call.
    if (started_.count(Kind::item) >= stage.capacity()) return false;
    --to_skip_;
  } else if (is_work(token)) {
    return false;
  }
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
  if (waiting_.empty() || next().is_skipped || is_held_up() || is_ahead()) return 0;
  if (is_running() && stage.is_crowded()) return 0;
  const std::size_t window = stage.window();
  if (window == 1) return is_running() ? 0 : 1;
  return std::min(1 + (waiting_.count(Kind::item) - 1) / wired().declared.every,
                  window - std::min(window, started_.count(Kind::item)));
}

Task StageQueue::start() noexcept {
  const auto token = started_.take_front(waiting_);
  token->is_running = has_started_ = true;
  ++running_;
  to_skip_ = wired().declared.every - 1;
  if (wired().role == Role::results && token->kind == Kind::item) {
    stage.paths.note_result(token->provenance.path, exchange_.now() - token->provenance.pushed);
  }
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
                               .provenance = task.token->provenance,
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
    started_.insert(token, {.kind = Kind::item,
                            .level = wired().lineage.size() - 1,
                            .sequence = token->sequence,
                            .provenance = token->provenance});
    --token;
  }
  if (stream.has_stopped(*token)) {
    stage.fail(started_, *token, stream.stop_reason(), &Tally::cancelled);
  } else if (stage.has_expired(*token) && task.failure->code() == ErrorCode::deadline_exceeded) {
    stage.fail(started_, *token, stage.expired, &Tally::expired);
  } else {
    stage.fail(started_, *token, task.failure, &Tally::failed);
    stream.note_failure(*token);
  }
}

// Going out.

bool StageQueue::is_for(const Token& token, const WiredStage::Target& target) const {
  if (token.kind == Kind::gap) return false;
  return wired().role != Role::route || token.kind != Kind::item || token.branch == target.stage;
}

bool StageQueue::targets_accept(const Token& token) const {
  return std::ranges::all_of(wired().targets, [&](const WiredStage::Target& target) {
    const StageQueue& queue = stream.queue_at(target.stage);
    if (is_for(token, target)) return queue.accepts(target.port, token);
    return !queue.wired().needs_gaps || queue.accepts(target.port, gap_for(token));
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
  Token& token = started_.front();
  token.sender = stage.number;
  if (wired().declared.every > 1) hold_or_repeat(token);
  if (wired().targets.size() > 1 && !token.fate) token.fate = std::make_shared<Fate>();

  const auto send = [&](const WiredStage::Target& target, TokenQueue& from) {
    StageQueue& queue = stream.queue_at(target.stage);
    std::size_t& path = from.front().provenance.path;
    if (queue.wired().role == Role::results) {
      path = stage.paths.extend(path, stage.number);
    } else if (wired().role == Role::route && from.front().kind == Kind::item) {
      path = stage.paths.extend(path, target.stage);
    }
    queue.receive(target.port, from);
  };
  // The last that is to have it gets the token itself, and the others get copies.
  const WiredStage::Target* heir = nullptr;
  for (const WiredStage::Target& target : wired().targets) {
    if (is_for(token, target)) heir = &target;
  }
  for (const WiredStage::Target& target : wired().targets) {
    const bool is_own = is_for(token, target);
    if (&target == heir || (!is_own && !stream.queue_at(target.stage).wired().needs_gaps)) continue;
    TokenQueue copy;
    copy.push_back(is_own ? token : gap_for(token));
    send(target, copy);
  }
  heir != nullptr ? send(*heir, started_) : started_.pop_front();
  return true;
}

void StageQueue::hold_or_repeat(Token& token) {
  if (!std::exchange(token.is_skipped, false)) {
    if (token.kind == Kind::failure && held.kind == Kind::failure) held.failure = token.failure;
    if (token.kind != Kind::item) return;
    exchange_.discard(held);
    held = {.kind = Kind::item, .fields = token.fields};
    return;
  }
  if (held.kind == Kind::failure) return stage.fail(started_, token, held.failure, &Tally::failed);
  const auto is_kept = [&](const std::string& name) {
    return stage.binding() && std::ranges::count(stage.binding()->options.keep, name) > 0;
  };
  Item fields;
  for (const NamedValue& field : held.fields) {
    const Value* const value =
        is_kept(field.name) ? find_field(token.fields, field.name) : &field.value;
    if (value != nullptr) fields.add(field.name, *value);
  }
  exchange_.discard(token);
  token.fields = std::move(fields);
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
  exchange_.discard(held);
  stage.list(*this, 0, 0);
}

}  // namespace troupe::actors
