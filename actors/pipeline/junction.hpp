#pragma once

#include "actors/pipeline/stage_state.hpp"

namespace troupe::actors {

/// Where one stream's items from several stages wait for each other, in front of a channel.
class Junction {
 public:
  virtual ~Junction() = default;

  /// Whether it holds nothing that must still come out.
  virtual bool empty() const = 0;
  virtual bool accepts(std::size_t port) const = 0;
  /// Takes the front of `from`.
  virtual void receive(std::size_t port, TokenQueue& from) = 0;

  /// Null unless a token can come out. What it points to is of that token's kind and level.
  virtual const Token* next() = 0;
  /// Puts that token at the back of `into`.
  virtual void take(TokenQueue& into) = 0;
  /// When `next` may give one although nothing more has come.
  virtual TimePoint due() const { return never; }

  virtual void clear() noexcept = 0;
};

/// Joins the first token of each side. A gap adds nothing, so that also merges a route's branches.
///
/// A side that is ahead is never held up, or two streams could each wait for an actor that the
/// other holds. It can be ahead only by what the channels of the other sides hold.
class OrderJunction final : public Junction {
 public:
  explicit OrderJunction(const StageState& stage)
      : stage_(stage), ports_(stage.wired().sources.size()) {}

  bool empty() const override;
  bool accepts(std::size_t port) const override { return ports_[port].empty() || !is_complete(); }
  void receive(std::size_t port, TokenQueue& from) override;
  const Token* next() override { return is_complete() ? &leading_port().front() : nullptr; }
  void take(TokenQueue& into) override;
  void clear() noexcept override;

 private:
  /// Whether every side has a token.
  bool is_complete() const;
  /// Whose token stands for them all: a failure if there is one, and an end only if all are.
  TokenQueue& leading_port();
  /// Lets go of the items whose partners have failed.
  void release_doomed(TokenQueue& port) noexcept;

  const StageState& stage_;
  std::vector<TokenQueue> ports_;
};

}  // namespace troupe::actors
