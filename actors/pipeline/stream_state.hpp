#pragma once

#include <deque>

#include "actors/pipeline/stage_queue.hpp"
#include "support/fork.hpp"

namespace troupe::actors {

/// What a `PipelineStream` is a handle to: a queue at each stage, and the stream's life.
class StreamState final : public ProcessBound, public Sleeper {
 public:
  StreamState(std::shared_ptr<PipelineCore> core, std::string name, PipelineStreamOptions options);

  /// Throws if the pipeline has no such source.
  std::size_t source_named(const std::string& name) const;

  // These take the pipeline's lock.

  bool push(std::size_t source, std::optional<Timestamp> timestamp, Item item,
            const RequestOptions& options, bool may_wait);
  void drain();
  void close();
  void cancel();
  StreamEnd wait();
  bool is_open();
  /// For the actor that has `task`.
  void emit(const Task& task, Item part);

  // These are for the actor of the results, without the lock.

  void deliver(Token& token) const;
  void deliver_end();

  // The rest is called under the lock.

  /// For a new stream that is to stay open.
  void begin() noexcept { refresh(input()); }
  /// For a new stream that is to take just this.
  void begin_with(Item item, TimePoint deadline) noexcept;
  /// Sends the end after what has been pushed, unless that has been done.
  void seal() noexcept;
  /// The same, but the items end in `failure`.
  void stop(const Failure& failure) noexcept;

  bool has_stopped(const Token& token) const { return token.sequence >= first_stopped_; }
  const Failure& stop_reason() const { return stop_reason_; }
  /// A stage has failed `token`.
  void note_failure(const Token& token) noexcept;

  StageQueue& queue_at(std::size_t stage) { return queues_[stage].queue; }
  /// Has the queue advance before the change that is under way ends.
  void touch(StageQueue& queue) noexcept;
  void refresh(StageQueue& queue) noexcept {
    change(queue, [] {});
  }
  Task start(StageQueue& queue) noexcept;
  void finish(const Task& task) noexcept;

  const std::string key;
  const int priority;
  /// Where the pipeline keeps it, and whether it counts as a request.
  std::list<std::shared_ptr<StreamState>>::iterator place;
  bool is_request = false;

 private:
  enum class Phase : std::uint8_t { open, closing, ending, ended };
  struct Entry {
    Entry(StreamState& stream, StageState& stage) : queue(stream, stage) {}

    StageQueue queue;
    bool is_touched = false;
    bool is_occupied = false;
  };

  /// The queue of the first source.
  StageQueue& input() { return queues_.front().queue; }
  StageQueue& results() { return queues_.back().queue; }
  bool is_end(const Task& task) {
    return task.queue == &results() && task.token->kind == Token::Kind::end;
  }

  /// Calls `edit`, which may change `queue`, and then advances queues until none can.
  void change(StageQueue& queue, FunctionRef<void()> edit) noexcept;
  void advance_touched();
  /// What is left to do when there is no memory even to report the items.
  void abandon() noexcept;
  void watch_idleness();
  void wake(ExecutionUnit* /*unit*/) noexcept override;

  Token next_token(std::size_t source, Token::Kind kind, TimePoint pushed) const;
  void require_open() const;
  void mark_closed(StreamEnd reason) noexcept;
  /// For what came from push number `first` and later.
  void mark_stopped(StreamEnd reason, const Failure& failure, std::uint64_t first) noexcept;

  const std::shared_ptr<PipelineCore> core_;
  Exchange& exchange_;
  PipelineStreamOptions options_;

  std::deque<Entry> queues_;
  std::vector<Entry*> touched_;
  std::size_t occupied_ = 0;
  TimePoint idle_since_ = never;
  Condition changed_;

  Phase phase_ = Phase::open;
  StreamEnd end_ = StreamEnd::closed;
  std::uint64_t pushes_ = 0;
  /// Whether the end is in the queues.
  bool has_sent_end_ = false;
  std::uint64_t first_stopped_ = std::numeric_limits<std::uint64_t>::max();
  Failure stop_reason_;
  bool is_abandoned_ = false;
  /// An end for a stream that is abandoned.
  TokenQueue spare_end_;
};

}  // namespace troupe::actors
