#include "actors/pipeline/junction.hpp"

#include <algorithm>

namespace troupe::actors {
namespace {

using Kind = Token::Kind;

}  // namespace

bool OrderJunction::empty() const { return std::ranges::all_of(ports_, &TokenQueue::empty); }

bool OrderJunction::is_complete() const { return std::ranges::none_of(ports_, &TokenQueue::empty); }

void OrderJunction::receive(std::size_t port, TokenQueue& from) {
  release_doomed(ports_[port]);
  ports_[port].take_front(from);
}

void OrderJunction::release_doomed(TokenQueue& port) noexcept {
  // The first is left alone. Its partner is at work, and any number of failures may follow it.
  auto token = port.end();
  for (std::size_t alive = port.count(Kind::item); alive > 1;) {
    if ((--token)->kind != Kind::item) continue;
    --alive;
    const Fate* const fate = token->fate.get();
    if (fate == nullptr || !fate->failure || !stage_.wired().upstream[fate->stage]) continue;
    stage_.exchange.discard(*token);
    token->failure = fate->failure;
    port.change(*token, Kind::failure);
  }
}

TokenQueue& OrderJunction::leading_port() {
  const auto rank = [](const TokenQueue& port) {
    return port.front().kind == Kind::failure ? -1 : static_cast<int>(port.front().kind);
  };
  return *std::ranges::min_element(ports_, {}, rank);
}

void OrderJunction::take(TokenQueue& into) {
  TokenQueue& leading = leading_port();
  Token& joined = *into.take_front(leading);
  for (TokenQueue& port : ports_) {
    // A side that has ended adds nothing to what a flush gives on another.
    if (&port == &leading || (port.front().kind == Kind::end && joined.kind != Kind::end)) continue;
    for (const NamedValue& field : port.front().fields) {
      if (joined.kind == Kind::item) joined.fields.add(field.name, field.value);
    }
    if (port.front().kind == Kind::item) {
      std::size_t& path = joined.provenance.path;
      path = stage_.paths.longer(path, port.front().provenance.path);
    }
    stage_.exchange.discard_front(port);
  }
}

void OrderJunction::clear() noexcept {
  for (TokenQueue& port : ports_) {
    while (!port.empty()) stage_.exchange.discard_front(port);
  }
}

}  // namespace troupe::actors
