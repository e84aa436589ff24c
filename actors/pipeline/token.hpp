#pragma once

#include <array>
#include <list>

#include "actors/scheduler/clock.hpp"
#include "troupe/stages.hpp"

namespace troupe::actors {

using Failure = std::shared_ptr<const Error>;

/// Shared by the copies of an item on the sides of a fork, so that a join need not hold one whose
/// partner has been dropped.
struct Fate {
  Failure failure;
  /// Where it failed.
  std::size_t stage = 0;
};

/// Where an item comes from. What the stages make of it has the same.
struct Provenance {
  std::size_t source = 0;
  std::optional<Timestamp> timestamp{};
  TimePoint pushed{};
  /// The way that it has come, as `Paths` numbers them.
  std::size_t path = 0;
};

/// What a stream's channels carry. An item that fails or is dropped keeps its place among the
/// others, so that joins stay in step, gathers know when they are complete and reports are in
/// order.
struct Token {
  enum class Kind : std::uint8_t {
    item,
    failure,
    /// An item that was expanded. It follows its parts to the stage that gathers them.
    origin,
    /// The place of an item that a route sent down another branch.
    gap,
    /// The stream's last.
    end,
  };

  Kind kind;
  /// Whether an actor has it. The actor then owns its fields.
  bool is_running = false;
  /// At a stage that skips items: whether it is to get the last result.
  bool is_skipped = false;
  /// In a join by time: whether a leader has taken its fields.
  bool is_paired = false;
  /// How many expansions it is inside.
  std::size_t level = 0;
  /// The stage that passed it on.
  std::size_t sender = 0;
  /// The stage that a route has chosen for it.
  std::size_t branch = 0;
  std::uint64_t sequence = 0;
  Provenance provenance{};
  TimePoint deadline = never;
  /// In the channel that it is in, or was taken from.
  TimePoint arrival{};
  Item fields{};
  /// In the channel of a gather.
  std::vector<Result> parts{};
  Failure failure{};
  std::shared_ptr<Fate> fate{};
};

/// Tokens in order, counted by kind. They keep their addresses, and move without allocating.
class TokenQueue {
 public:
  using Position = std::list<Token>::iterator;

  bool empty() const { return tokens_.empty(); }
  std::size_t size() const { return tokens_.size(); }
  std::size_t count(Token::Kind kind) const { return counts_[static_cast<std::size_t>(kind)]; }
  Token& front() { return tokens_.front(); }
  const Token& front() const { return tokens_.front(); }
  Position begin() { return tokens_.begin(); }
  Position end() { return tokens_.end(); }

  void insert(Position before, Token token) {
    ++count_of(*tokens_.insert(before, std::move(token)));
  }
  void push_back(Token token) { insert(end(), std::move(token)); }

  void erase(Position token) noexcept {
    --count_of(*token);
    tokens_.erase(token);
  }
  void pop_front() noexcept { erase(begin()); }

  /// Moves the front of `other` to the back.
  Position take_front(TokenQueue& other) noexcept {
    const auto token = other.begin();
    --other.count_of(*token);
    ++count_of(*token);
    tokens_.splice(end(), other.tokens_, token);
    return token;
  }

  void change(Token& token, Token::Kind kind) noexcept {
    --count_of(token);
    token.kind = kind;
    ++count_of(token);
  }

 private:
  std::size_t& count_of(const Token& token) {
    return counts_[static_cast<std::size_t>(token.kind)];
  }

  std::list<Token> tokens_;
  std::array<std::size_t, 5> counts_{};
};

}  // namespace troupe::actors
