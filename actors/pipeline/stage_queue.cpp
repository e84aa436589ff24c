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

Lane::Lane(Flow& owner, Station& stage)
    : flow(owner), station(stage), listing(*this), exchange_(stage.exchange) {
  if (wired().joins()) junction_.emplace(exchange_, wired());
}

bool Lane::empty() const {
  return waiting_.empty() && started_.empty() && (!junction_ || junction_->empty());
}

void Lane::advance() {
  while (pass_on() || skip() || join()) {
  }
  if (!waiting_.empty() && next().deadline > exchange_.now()) {
    exchange_.wake_at(next().deadline, flow);
  }
  station.list(*this, offer(), waiting_.count(Kind::item));
  release_sources();
  for (const std::size_t number : wired().paces) flow.touch(flow.lane(number));
}

void Lane::release_sources() {
  for (std::size_t port = 0; const std::size_t number : wired().sources) {
    Lane& source = flow.lane(number);
    if (source.is_held_up() && accepts(port, source.started_.front())) flow.touch(source);
    ++port;
  }
}

// Coming in.

bool Lane::is_part(const Token& token) const {
  return wired().role == Role::gather && token.level > wired().lineage.size();
}

bool Lane::completes_parts(const Token& token) const {
  if (wired().role != Role::gather) return false;
  return token.kind == Kind::end
             ? !parts_.empty()
             : token.kind == Kind::origin && token.level == wired().lineage.size();
}

bool Lane::accepts(std::size_t port, const Token& token) const {
  return junction_ ? junction_->accepts(port) : channel_accepts(token);
}

bool Lane::channel_accepts(const Token& token) const {
  if (is_part(token)) return true;
  if (held(Kind::failure) >= most_reports) return false;
  if (token.kind == Kind::item || completes_parts(token)) {
    return wired().stage.channel.overload != Overload::block || !is_full();
  }
  return token.kind != Kind::origin || held(Kind::origin) < station.window() ||
         held(Kind::origin) < station.capacity();
}

void Lane::receive(std::size_t port, TokenQueue& from) {
  flow.touch(*this);
  junction_ ? junction_->receive(port, from) : admit(from);
}

bool Lane::join() {
  if (!junction_ || !junction_->is_complete() || !channel_accepts(junction_->leader())) {
    return false;
  }
  TokenQueue joined;
  junction_->join(joined);
  admit(joined);
  return true;
}

void Lane::admit(TokenQueue& from) {
  Token& token = from.front();
  if (wired().role == Role::gather) return gather(from);
  const bool is_spent = wired().role == Role::results &&
                        (token.kind == Kind::origin ||
                         (token.kind == Kind::end && ++ended_sources_ < wired().sources.size()));
  if (!is_spent) return enqueue(from);
  exchange_.discard(token);
  from.pop_front();
}

void Lane::gather(TokenQueue& from) {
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

void Lane::enqueue(TokenQueue& from) {
  const bool overflows = from.front().kind == Kind::item && is_full();
  Token& token = *waiting_.take_front(from);
  token.arrival = exchange_.now();
  if (!overflows) return;
  if (wired().stage.channel.overload == Overload::refuse) {
    fail(waiting_, token, station.refused, &Tally::dropped);
  } else {
    fail(waiting_, *std::ranges::find(waiting_, Kind::item, &Token::kind), station.dropped,
         &Tally::dropped);
  }
}

// Being worked on.

bool Lane::is_work(const Token& token) const {
  if (token.kind == Kind::item || wired().role == Role::results) return true;
  return token.kind == Kind::end && wired().role == Role::per_stream && has_started_ &&
         !flow.has_stopped(token);
}

bool Lane::skip() {
  if (waiting_.empty()) return false;
  Token& token = waiting_.front();
  if (token.kind == Kind::item && flow.has_stopped(token)) {
    fail(waiting_, token, flow.stop_reason(), &Tally::cancelled);
  } else if (station.has_expired(token)) {
    fail(waiting_, token, station.expired, &Tally::expired);
  }
  if (is_work(token)) return false;
  started_.take_front(waiting_);
  return true;
}

bool Lane::is_busy() const {
  return waiting_.count(Kind::item) > 0 || started_.count(Kind::item) >= station.prompt_window();
}

bool Lane::is_ahead() const {
  if (wired().stage.channel.overload != Overload::keep_latest) return false;
  return running_ >= station.prompt_window() ||
         std::ranges::any_of(wired().paced_by,
                             [&](std::size_t number) { return flow.lane(number).is_busy(); });
}

std::size_t Lane::offer() const {
  if (waiting_.empty() || is_held_up() || is_ahead()) return 0;
  if (is_running() && station.is_crowded()) return 0;
  const std::size_t window = station.window();
  if (window == 1) return is_running() ? 0 : 1;
  return std::min(waiting_.count(Kind::item),
                  window - std::min(window, started_.count(Kind::item)));
}

Task Lane::start() noexcept {
  const auto token = started_.take_front(waiting_);
  token->is_running = has_started_ = true;
  ++running_;
  return {this, token, exchange_.now()};
}

bool Lane::has_room_for_part(const Task& task) const {
  return &started_.front() == &*task.token ||
         started_.count(Kind::item) < running_ + most_parts_ahead;
}

void Lane::add_part(const Task& task, Item part) {
  started_.insert(task.token, {.kind = Kind::item,
                               .level = wired().lineage.size(),
                               .sequence = task.token->sequence,
                               .deadline = task.token->deadline,
                               .fields = std::move(part)});
}

void Lane::finish(const Task& task) {
  auto token = task.token;
  token->is_running = false;
  --running_;
  const bool is_item = token->kind == Kind::item;
  if (is_item) station.tally.latency.add(exchange_.now() - token->arrival);

  if (!task.failure) {
    if (!is_item) return;
    ++station.tally.succeeded;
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
  if (flow.has_stopped(*token)) {
    fail(started_, *token, flow.stop_reason(), &Tally::cancelled);
  } else if (station.has_expired(*token) && task.failure->code() == ErrorCode::deadline_exceeded) {
    fail(started_, *token, station.expired, &Tally::expired);
  } else {
    fail(started_, *token, task.failure, &Tally::failed);
    flow.note_failure(*token);
  }
}

void Lane::fail(TokenQueue& queue, Token& token, const Failure& failure, Count count) noexcept {
  exchange_.discard(token);
  token.failure = failure;
  queue.change(token, Kind::failure);
  ++(station.tally.*count);
  if (token.fate && !token.fate->failure) *token.fate = {failure, station.number};
}

// Going out.

bool Lane::targets_accept(const Token& token) const {
  return std::ranges::all_of(wired().targets, [&](const WiredStage::Target& target) {
    return flow.lane(target.stage).accepts(target.port, token);
  });
}

bool Lane::targets_refuse_items() const {
  return std::ranges::any_of(wired().targets, [&](const WiredStage::Target& target) {
    const Lane& lane = flow.lane(target.stage);
    return !lane.junction_ && lane.wired().stage.channel.overload == Overload::refuse &&
           lane.is_full();
  });
}

bool Lane::pass_on() {
  if (!is_held_up() || !targets_accept(started_.front())) return false;
  const std::span targets(wired().targets);
  if (targets.empty()) {
    started_.pop_front();
    return true;
  }
  Token& token = started_.front();
  token.sender = station.number;
  if (targets.size() > 1 && !token.fate) token.fate = std::make_shared<Fate>();
  for (const WiredStage::Target& target : targets.first(targets.size() - 1)) {
    TokenQueue copy;
    copy.push_back(token);
    flow.lane(target.stage).receive(target.port, copy);
  }
  flow.lane(targets.back().stage).receive(targets.back().port, started_);
  return true;
}

void Lane::clear() noexcept {
  if (junction_) junction_->clear();
  while (!waiting_.empty()) started_.take_front(waiting_);
  for (auto next = started_.begin(); next != started_.end();) {
    const auto token = next++;
    if (token->is_running) continue;
    exchange_.discard(*token);
    started_.erase(token);
  }
  station.list(*this, 0, 0);
}

}  // namespace troupe::actors
