#include "actors/pipeline/junction.hpp"

#include <algorithm>

namespace troupe::actors {
namespace {

using Kind = Token::Kind;

}  // namespace

bool Junction::empty() const { return std::ranges::all_of(ports_, &TokenQueue::empty); }

bool Junction::is_complete() const { return std::ranges::none_of(ports_, &TokenQueue::empty); }

void Junction::receive(std::size_t port, TokenQueue& from) noexcept {
  release_doomed(ports_[port]);
  ports_[port].take_front(from);
}

void Junction::release_doomed(TokenQueue& port) noexcept {
  // The first is left alone. Its partner is at work, and any number of failures may follow it.
  auto token = port.end();
  for (std::size_t alive = port.count(Kind::item); alive > 1;) {
    if ((--token)->kind != Kind::item) continue;
    --alive;
    const Fate* const fate = token->fate.get();
    if (fate == nullptr || !fate->failure || !wired_.upstream[fate->stage]) continue;
    exchange_.discard(*token);
    token->failure = fate->failure;
    port.change(*token, Kind::failure);
  }
}

std::size_t Junction::leading_port() const {
  const auto rank = [](const TokenQueue& port) {
    return port.front().kind == Kind::failure ? 0 : port.front().kind == Kind::end ? 2 : 1;
  };
  return std::ranges::min_element(ports_, {}, rank) - ports_.begin();
}

void Junction::join(TokenQueue& into) {
  TokenQueue& leading = ports_[leading_port()];
  Token& joined = *into.take_front(leading);
  for (TokenQueue& port : ports_) {
    // A side that has ended adds nothing to what a flush gives on another.
    if (&port == &leading || (port.front().kind == Kind::end && joined.kind != Kind::end)) continue;
    for (const NamedValue& field : port.front().fields) {
      if (joined.kind == Kind::item) joined.fields.add(field.name, field.value);
    }
    exchange_.discard(port.front());
    port.pop_front();
  }
}

void Junction::clear() noexcept {
  for (TokenQueue& port : ports_) {
    for (; !port.empty(); port.pop_front()) exchange_.discard(port.front());
  }
}

}  // namespace troupe::actors
