#include "actors/pipeline/time_junction.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::actors {
namespace {

Timestamp time_of(const Token& token) { return token.provenance.timestamp.value_or(Timestamp()); }

/// In nanoseconds. It cannot overflow.
std::uint64_t time_between(Timestamp one, Timestamp other) {
  return static_cast<std::uint64_t>(std::max(one, other).count()) -
         static_cast<std::uint64_t>(std::min(one, other).count());
}

}  // namespace

TimeJunction::TimeJunction(StageState& stage, const TimeJoin& options)
    : stage_(stage), options_(options) {
  for (const std::string& name : stage.wired().declared.from) sides_.push_back({name, never});
}

bool TimeJunction::accepts(std::size_t port) const {
  return !is_full(sides_[port]) && ready_.size() < options_.capacity;
}

bool TimeJunction::is_near(Timestamp one, Timestamp other) const {
  return std::cmp_less_equal(time_between(one, other), options_.tolerance.count());
}

void TimeJunction::receive(std::size_t port, TokenQueue& from) {
  using enum Token::Kind;
  const TimePoint now = stage_.exchange.now();
  // The sides' silence counts from the stream's first token.
  for (Side& each : sides_) each.heard = std::min(each.heard, now);
  Side& side = sides_[port];
  Token& token = from.front();
  side.heard = token.arrival = now;
  side.reached = std::max(side.reached, token.provenance.timestamp.value_or(side.reached));
  side.has_ended = token.kind == end;
  token.level = 0;
  token.fate.reset();
  token.is_paired = false;

  if (token.kind == item && !token.provenance.timestamp) {
    fail(from, ErrorCode::invalid_argument, "it joins by time, but the item has no timestamp");
  }
  if (token.kind == item || token.kind == failure) {
    (port == 0 || token.kind == item ? side.tokens : ready_).take_front(from);
  } else if (token.kind == end && end_.empty()) {
    end_.take_front(from);
  } else {
    stage_.exchange.discard_front(from);
  }
}

const Token* TimeJunction::next() {
  due_ = never;
  if (ready_.empty()) leaders().tokens.empty() ? make_room() : pair_leader();
  return ready_.empty() ? nullptr : &ready_.front();
}

void TimeJunction::pair_leader() {
  TokenQueue& waiting = leaders().tokens;
  Token& leader = waiting.front();
  if (leader.kind == Token::Kind::failure) return void(ready_.take_front(waiting));
  const Timestamp time = time_of(leader);
  bool is_settled = true;
  for (Side& side : partners()) {
    prune(side, time);
    // A side that has died must not slow down the leaders' source.
    const TimePoint since = is_full(leaders()) ? side.heard : std::max(side.heard, leader.arrival);
    if (!side.has_ended && side.reached < time && !has_waited(since)) is_settled = false;
  }
  if (!is_settled) return;

  const auto lacking = std::ranges::find_if(
      partners(), [&](Side& side) { return partner_for(side, time) == nullptr; });
  if (lacking != partners().end()) {
    fail(waiting, ErrorCode::dropped,
         fmt::format("the item was dropped, since {} has none near enough in time",
                     in_quotes(lacking->name)));
  } else {
    for (Side& side : partners()) {
      Token& partner = *partner_for(side, time);
      partner.is_paired = true;
      for (const NamedValue& field : partner.fields) leader.fields.add(field.name, field.value);
    }
  }
  ready_.take_front(waiting);
}

void TimeJunction::make_room() {
  for (Side& side : partners()) {
    prune(side, leaders().reached);
    while (!side.tokens.empty() &&
           (leaders().has_ended || (is_full(side) && has_waited(leaders().heard)))) {
      retire(side);
    }
  }
  if (!end_.empty() && std::ranges::all_of(sides_, &Side::has_ended)) ready_.take_front(end_);
}

void TimeJunction::prune(Side& side, Timestamp time) {
  while (!side.tokens.empty() && time_of(side.tokens.front()) < time) {
    const auto second = std::next(side.tokens.begin());
    const bool is_superseded = second != side.tokens.end() && time_of(*second) <= time;
    if (!is_superseded && is_near(time_of(side.tokens.front()), time)) return;
    retire(side);
  }
}

Token* TimeJunction::partner_for(Side& side, Timestamp time) const {
  if (side.tokens.empty()) return nullptr;
  auto best = side.tokens.begin();
  if (options_.match == TimeJoin::Match::latest) return time_of(*best) <= time ? &*best : nullptr;
  const auto second = std::next(best);
  if (second != side.tokens.end() &&
      time_between(time_of(*second), time) < time_between(time_of(*best), time)) {
    best = second;
  }
  return is_near(time_of(*best), time) ? &*best : nullptr;
}

bool TimeJunction::has_waited(TimePoint since) {
  const TimePoint limit = after(since, options_.max_wait);
  if (limit <= stage_.exchange.now()) return true;
  due_ = std::min(due_, limit);
  return false;
}

void TimeJunction::retire(Side& side) {
  if (side.tokens.front().is_paired) return stage_.exchange.discard_front(side.tokens);
  fail(side.tokens, ErrorCode::dropped,
       fmt::format("the item was dropped, since none of {} took it as its partner",
                   in_quotes(leaders().name)));
  ready_.take_front(side.tokens);
}

void TimeJunction::fail(TokenQueue& tokens, ErrorCode code, const std::string& reason) {
  stage_.fail(tokens, tokens.front(), stage_.failure(code, reason),
              code == ErrorCode::dropped ? &Tally::dropped : &Tally::failed);
}

void TimeJunction::clear() noexcept {
  for (Side& side : sides_) {
    while (!side.tokens.empty()) stage_.exchange.discard_front(side.tokens);
  }
  while (!ready_.empty()) stage_.exchange.discard_front(ready_);
}

}  // namespace troupe::actors
