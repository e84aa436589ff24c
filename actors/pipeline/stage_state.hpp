#pragma once

#include <caf/actor_control_block.hpp>

#include "actors/pipeline/batching/model_binding.hpp"
#include "actors/pipeline/exchange.hpp"
#include "actors/pipeline/tally.hpp"
#include "actors/pipeline/wiring.hpp"

namespace troupe::actors {

class StageQueue;
class PipelineCore;
class StageActor;

/// A token that an actor has.
struct Task {
  /// Has it end in `error`, with the stage's name in front.
  void fail(const Error& error) noexcept;

  StageQueue* queue;
  TokenQueue::Position token;
  TimePoint start;
  Failure failure{};
};

/// A stage of a pipeline that runs: its actors, and the queues that have work for them. Queues take
/// turns, those of the highest priority first. Everything is called under the pipeline's lock.
class StageState final : private Sleeper {
  /// The priority, negated, and the turn.
  using Rank = std::pair<std::int64_t, std::uint64_t>;
  using ReadyQueues = std::map<Rank, StageQueue*>;

 public:
  /// A queue's place in the stage. It has a node of its own, so that it can always be listed.
  class Listing {
   public:
    explicit Listing(StageQueue& queue);

   private:
    friend class StageState;
    ReadyQueues::node_type unlisted_;
    ReadyQueues::iterator position_;
    std::size_t offer_ = 0;
    std::size_t depth_ = 0;
  };

  /// The first item of the largest batch so far, as types.
  struct LargestBatch {
    std::size_t size = 0;
    std::vector<Port> fields;
  };

  /// `model` is null unless the stage is a model's.
  StageState(PipelineCore& core, WiredStage wired, std::size_t index,
             std::shared_ptr<const ModelBinding> model);

  const WiredStage& wired() const { return wired_; }
  /// Where its actors run. Callbacks run where the last stage does, so that no other device can
  /// hold up the results. It needs no lock.
  CpuDevice& cpu() const;
  std::size_t capacity() const { return capacity_; }
  std::size_t batch_size() const { return batch_size_; }
  /// How many items of one stream may have been started and not passed on.
  std::size_t window() const { return window_; }
  /// How many of those can run without making each other later.
  std::size_t prompt_window() const { return prompt_window_; }
  /// Whether it has so many calls under way that it starts more only for streams that have none.
  bool is_crowded() const { return is_elastic_ && working_ >= concurrency_; }
  /// For the results: whether a callback that starts now had better not hold a compute slot.
  bool expects_slow_call(const StageQueue& queue) const;
  bool has_expired(const Token& token) const;
  /// An error with the stage's name in front.
  Failure failure(ErrorCode code, const std::string& message) const;
  /// Turns `token`, which is one of `tokens`, into the report of `reason`, and counts it.
  void fail(TokenQueue& tokens, Token& token, const Failure& reason,
            std::uint64_t Tally::* count) noexcept;

  const std::shared_ptr<const ModelBinding>& binding() const { return binding_; }
  /// Returns the one that it had.
  std::shared_ptr<const ModelBinding> bind(std::shared_ptr<const ModelBinding> model) noexcept;

  /// Notes how many items a queue could start now, and how many are in its channel.
  void list(StageQueue& queue, std::size_t offer, std::size_t depth) noexcept;

  /// Finishes an actor's tasks, if it has any, and unless it is to `rest`, gives it new ones. If it
  /// is left without, it is idle.
  void serve(StageActor& actor, std::vector<Task>& tasks, bool rest) noexcept;
  /// Notes that the items of a batch are run singly after all.
  void note_broken_up(std::size_t size) noexcept;
  /// Asks the actors to give up the work that only stopped streams wait for.
  void cancel_unwanted() const noexcept;

  bool is_idle() const { return idle_.size() == actors_.size(); }
  /// Destroys the actors, the function and the model. It needs no lock once all is idle for good.
  void dismiss() noexcept;

  StageCounters counters() const { return tally.report(wired_.declared.name, depth_); }

  Exchange& exchange;
  Paths& paths;
  const std::size_t number;
  const Failure refused;
  const Failure dropped;
  const Failure expired;
  Tally tally;
  LargestBatch largest_batch;

 private:
  void wake(ExecutionUnit* /*unit*/) noexcept override { call_actor(); }
  /// Whether a whole batch waits for an actor.
  bool has_backlog() const { return offered_ >= batch_size_; }
  /// Whether it keeps the latest, and an item of any stream would queue at a later stage.
  bool is_ahead() const;
  bool runs_singly(const StageQueue& queue) const;
  /// When the next batch may start, if there is anything for it.
  TimePoint due() const;
  void call_actor() noexcept;
  void spawn_actor();
  void take(std::vector<Task>& tasks) noexcept;
  void unlist(Listing& listing) noexcept;

  PipelineCore& core_;
  WiredStage wired_;
  std::atomic<CpuDevice*> cpu_;
  const std::size_t capacity_;
  const std::size_t batch_size_;
  const std::chrono::nanoseconds batch_wait_;
  const std::size_t concurrency_;
  /// Whether it goes beyond that, so that calls that are stuck hold up no other stream.
  const bool is_elastic_;
  std::size_t window_ = 1;
  std::size_t prompt_window_ = 1;
  bool last_was_slow_ = false;
  std::shared_ptr<const ModelBinding> binding_;

  ReadyQueues ready_;
  std::uint64_t turns_ = 0;
  std::size_t offered_ = 0;
  std::size_t depth_ = 0;

  std::vector<caf::strong_actor_ptr> actors_;
  std::vector<StageActor*> idle_;
  /// Actors that have tasks.
  std::size_t working_ = 0;
  /// Actors that are about to look for some. One at a time is called, and it calls the next, so
  /// that a stage with a backlog takes only one place in the device's queue.
  std::size_t seeking_ = 0;
};

}  // namespace troupe::actors
