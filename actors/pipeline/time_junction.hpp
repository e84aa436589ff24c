#pragma once

#include "actors/pipeline/junction.hpp"

namespace troupe::actors {

/// Pairs items by their timestamps, as `TimeJoin` describes. Timestamps never fall on one side, so
/// any token shows how far its side has come, even a gap or a failure. The pairs depend on the
/// timestamps alone, unless a side is silent for too long.
class TimeJunction final : public Junction {
 public:
  TimeJunction(StageState& stage, const TimeJoin& options);

  /// Partners do not count, since they wait for leaders that may never be pushed.
  bool empty() const override { return sides_.front().tokens.empty() && ready_.empty(); }
  bool accepts(std::size_t port) const override;
  void receive(std::size_t port, TokenQueue& from) override;
  const Token* next() override;
  void take(TokenQueue& into) override { into.take_front(ready_); }
  TimePoint due() const override { return due_; }
  void clear() noexcept override;

 private:
  struct Side {
    std::string_view name;
    /// When its last token came.
    TimePoint heard;
    /// Only the leaders' side has any but items.
    TokenQueue tokens{};
    Timestamp reached = Timestamp::min();
    bool has_ended = false;
  };

  Side& leaders() { return sides_.front(); }
  std::span<Side> partners() { return std::span(sides_).subspan(1); }
  bool is_full(const Side& side) const { return side.tokens.size() >= options_.capacity; }
  bool is_near(Timestamp one, Timestamp other) const;

  /// For when a leader waits, and for when none does.
  void pair_leader();
  void make_room();

  /// Retires the partners that no leader from `time` on can take.
  void prune(Side& side, Timestamp time);
  /// Null if there is none. The side must have been pruned.
  Token* partner_for(Side& side, Timestamp time) const;
  /// Says whether `max_wait` has passed, and otherwise notes when it will have.
  bool has_waited(TimePoint since);
  /// Takes a side's first item away, and reports it if no leader took it.
  void retire(Side& side);
  void fail(TokenQueue& tokens, ErrorCode code, const std::string& reason);

  StageState& stage_;
  const TimeJoin options_;
  std::vector<Side> sides_;
  /// Joined items and reports, for the channel.
  TokenQueue ready_;
  /// The end that came first, until the last has come too.
  TokenQueue end_;
  TimePoint due_ = never;
};

}  // namespace troupe::actors
