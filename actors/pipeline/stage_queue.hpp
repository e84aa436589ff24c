#pragma once

#include "actors/pipeline/junction.hpp"
#include "actors/pipeline/stage_state.hpp"

namespace troupe::actors {

struct Affinity;

/// One stream at one stage: its channel, the items that are being worked on, and its state. Tokens
/// leave in the order in which they came.
///
///     sources -> junction -> waiting -> started -> targets
///
/// Everything is called under the pipeline's lock, and what changes the lane, in `Flow::change`.
class Lane {
 public:
  Lane(Flow& owner, Station& stage);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() = default;

  /// Moves every token that can move, and tells the station what is left.
  void advance();

  bool empty() const;
  bool is_running() const { return running_ > 0; }
  /// Whether a token is ready to leave, and a target has no room for it.
  bool is_held_up() const { return !started_.empty() && !started_.front().is_running; }

  // For the lane of the pipeline's input.

  bool targets_accept(const Token& token) const;
  bool targets_refuse_items() const;
  void add(Token token) { started_.push_back(std::move(token)); }

  // For the station and its actors.

  /// The token that `start` takes.
  const Token& next() const { return waiting_.front(); }
  Task start() noexcept;
  /// Whether an expansion may emit more without getting too far ahead.
  bool has_room_for_part(const Task& task) const;
  void add_part(const Task& task, Item part);
  void finish(const Task& task);

  /// Throws away every token that no actor has.
  void clear() noexcept;
  /// Has the results' lane deliver an end that came by no channel.
  void add_end(TokenQueue& from) noexcept { waiting_.take_front(from); }

  Flow& flow;
  Station& station;
  Station::Listing listing;
  /// These belong to the actor that has one of the lane's tokens.
  std::unique_ptr<StreamProcessor> processor;
  FeedbackState feedback;
  /// For a model whose custom operators have state, and the model that it is for.
  std::shared_ptr<Affinity> affinity;
  std::weak_ptr<const LoadedModel> affinity_model;
  /// For the results: whether the stream's last callback took long.
  bool was_slow = false;

 private:
  using Count = std::uint64_t Tally::*;

  const WiredStage& wired() const { return station.wired(); }
  std::size_t held(Token::Kind kind) const { return waiting_.count(kind) + started_.count(kind); }
  bool is_full() const { return waiting_.count(Token::Kind::item) >= station.capacity(); }
  bool is_part(const Token& token) const;
  bool completes_parts(const Token& token) const;
  bool accepts(std::size_t port, const Token& token) const;
  bool channel_accepts(const Token& token) const;

  // Each of these takes the front of `from`.
  void receive(std::size_t port, TokenQueue& from);
  void admit(TokenQueue& from);
  void gather(TokenQueue& from);
  void enqueue(TokenQueue& from);

  /// Each says whether it moved a token.
  bool join();
  bool skip();
  bool pass_on();

  bool is_work(const Token& token) const;
  /// Whether another item would have to wait here, or would slow down those that have started.
  bool is_busy() const;
  /// Whether an item had better stay in the channel, where a newer one can take its place.
  bool is_ahead() const;
  std::size_t offer() const;
  void release_sources();
  void fail(TokenQueue& queue, Token& token, const Failure& failure, Count count) noexcept;

  Exchange& exchange_;
  std::optional<Junction> junction_;
  /// For a gather: what has come of the next origin so far.
  std::vector<Result> parts_;
  /// The channel.
  TokenQueue waiting_;
  /// Tokens that are running, or are done and behind one that is, or are held up.
  TokenQueue started_;
  std::size_t running_ = 0;
  bool has_started_ = false;
  std::size_t ended_sources_ = 0;
};

}  // namespace troupe::actors
