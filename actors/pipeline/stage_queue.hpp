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
/// Everything is called under the pipeline's lock, and what changes the queue, in
/// `StreamState::change`.
class StageQueue {
 public:
  StageQueue(StreamState& owner, StageState& place);
  StageQueue(const StageQueue&) = delete;
  StageQueue& operator=(const StageQueue&) = delete;

  /// Moves every token that can move, and tells the stage what is left.
  void advance();

  bool empty() const;
  bool is_running() const { return running_ > 0; }
  /// Whether a token is ready to leave, and a target has no room for it.
  bool is_held_up() const { return !started_.empty() && !started_.front().is_running; }

  // For the queue of a source.

  bool targets_accept(const Token& token) const;
  bool targets_refuse_items() const;
  void add(Token token) { started_.push_back(std::move(token)); }

  // For the stage and its actors.

  /// The token that `start` takes.
  const Token& next() const { return waiting_.front(); }
  Task start() noexcept;
  /// Whether an expansion may emit more without getting too far ahead.
  bool has_room_for_part(const Task& task) const;
  void add_part(const Task& task, Item part);
  void finish(const Task& task);

  /// Throws away every token that no actor has.
  void clear() noexcept;
  /// Has the results' queue deliver an end that came by no channel.
  void add_end(TokenQueue& from) noexcept { waiting_.take_front(from); }

  StreamState& stream;
  StageState& stage;
  StageState::Listing listing;
  /// These belong to the actor that has one of the queue's tokens.
  std::unique_ptr<StreamProcessor> processor;
  FeedbackState feedback;
  /// For a model whose custom operators have state, and the model that it is for.
  std::shared_ptr<Affinity> affinity;
  std::weak_ptr<const LoadedModel> affinity_model;
  /// For a stage that skips items: its last good result, or before there is one, its failure.
  Token held{Token::Kind::failure};
  /// For a source: the latest that it has been given.
  std::optional<Timestamp> latest_timestamp;
  /// For the results: whether the stream's last callback took long.
  bool was_slow = false;

 private:
  const WiredStage& wired() const { return stage.wired(); }
  std::size_t count(Token::Kind kind) const { return waiting_.count(kind) + started_.count(kind); }
  bool is_full() const { return waiting_.count(Token::Kind::item) >= stage.capacity(); }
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
  /// Whether `token` itself goes to `target`. If not, a gap may.
  bool is_for(const Token& token, const WiredStage::Target& target) const;
  /// For a stage that skips items: remembers the result that is leaving, or gives it the last one.
  void hold_or_repeat(Token& token);

  Exchange& exchange_;
  std::unique_ptr<Junction> junction_;
  /// For a gather: what has come of the next origin so far.
  std::vector<Result> parts_;
  /// The channel.
  TokenQueue waiting_;
  /// Tokens that are running, or are done and behind one that is, or are held up.
  TokenQueue started_;
  std::size_t running_ = 0;
  /// How many items are to be skipped before the next is worked on.
  std::size_t to_skip_ = 0;
  bool has_started_ = false;
  std::size_t ended_sources_ = 0;
};

}  // namespace troupe::actors
