#pragma once

#include "actors/pipeline/exchange.hpp"
#include "actors/pipeline/wiring.hpp"

namespace troupe::actors {

/// Where one stream's items from several stages wait for each other.
///
/// A side that is ahead is never held up, or two streams could each wait for an actor that the
/// other holds. It can be ahead only by what the channels of the other sides hold.
class Junction {
 public:
  Junction(Exchange& exchange, const WiredStage& wired)
      : exchange_(exchange), wired_(wired), ports_(wired.sources.size()) {}

  bool empty() const;
  bool accepts(std::size_t port) const { return ports_[port].empty() || !is_complete(); }
  /// Takes the front of `from`.
  void receive(std::size_t port, TokenQueue& from) noexcept;

  /// Whether every side has a token.
  bool is_complete() const;
  /// The token that stands for them all: a failure if there is one, and an end only if all are.
  const Token& leader() const { return ports_[leading_port()].front(); }
  /// Makes one token of them, at the back of `into`.
  void join(TokenQueue& into);

  void clear() noexcept;

 private:
  std::size_t leading_port() const;
  /// Lets go of the items whose partners have failed.
  void release_doomed(TokenQueue& port) noexcept;

  Exchange& exchange_;
  const WiredStage& wired_;
  std::vector<TokenQueue> ports_;
};

}  // namespace troupe::actors
