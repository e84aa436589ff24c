#pragma once

#include <deque>
#include <unordered_map>

#include "actors/pipeline/stage_state.hpp"
#include "support/fork.hpp"

namespace troupe::actors {

/// What a `Pipeline` is a handle to. Its streams share it, so it can outlast the handle and the
/// runtime, but by then it has let go of its actors, functions and models.
class PipelineCore final : public ProcessBound,
                           public Feature,
                           public std::enable_shared_from_this<PipelineCore> {
 public:
  static std::shared_ptr<PipelineCore> start(std::shared_ptr<RuntimeCore> runtime,
                                             std::vector<Stage> declared,
                                             const PipelineOptions& options);
  /// For `start`.
  PipelineCore(std::shared_ptr<RuntimeCore> runtime, std::vector<Stage> declared,
               PipelineOptions given);

  // These take the lock.

  /// Each starts a new stream, or throws.
  void open(const std::shared_ptr<StreamState>& stream);
  void submit(const std::shared_ptr<StreamState>& stream, Item item,
              std::optional<std::chrono::nanoseconds> deadline);
  /// Null if there is none.
  std::shared_ptr<StreamState> find(const std::string& key);

  void close();
  /// Stops every stream, and unless the calling thread is inside the pipeline, waits for them.
  void shut_down() noexcept;
  /// Called when an actor has become idle.
  void wind_down_if_stopped() noexcept;

  std::vector<StageCounters> counters();
  std::vector<PathCounters> path_counters();
  void reset_counters();

  // These are called under the lock.

  /// Throws if it has been shut down.
  void require_running() const;
  void note_closed(const StreamState& stream) noexcept;
  /// From now on it counts against no limit, so its last callback can start another.
  void note_ending(const StreamState& stream) noexcept;
  void note_ended(const StreamState& stream) noexcept;

  Exchange exchange;
  const PipelineOptions options;
  Paths paths;
  std::deque<StageState> stages;
  /// Why streams stop. They are made beforehand, so that stopping needs no memory.
  const Failure was_cancelled;
  const Failure follows_failure;

 private:
  enum class Phase : std::uint8_t { running, closed, stopped, winding_down, gone };

  void evict() noexcept override;
  void stop_streams(const Failure& reason) noexcept;
  void require_room(std::size_t count, std::size_t limit, std::string_view what) const;

  std::atomic<Phase> phase_ = Phase::running;
  const Failure pipeline_gone_;
  const Failure runtime_gone_;
  Failure stop_reason_;
  Condition changed_;
  /// From its stop until it has gone. A handle that is destroyed in a callback cannot wait for the
  /// actors that have been called and have yet to run.
  std::shared_ptr<PipelineCore> self_;

  /// Those that have not ended.
  std::list<std::shared_ptr<StreamState>> streams_;
  std::unordered_map<std::string_view, StreamState*> open_streams_;
  std::size_t stream_count_ = 0;
  std::size_t request_count_ = 0;
};

}  // namespace troupe::actors
