#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "troupe/stages.hpp"

namespace troupe {

namespace actors {
class StreamState;
class PipelineCore;
}  // namespace actors

/// An item that has left the pipeline, or the report of one that failed or was dropped.
struct Delivery {
  /// Which push it came from, counting from 0. After a flush, the number of pushes.
  std::uint64_t sequence;
  /// The stage that it left by: one that no other reads.
  std::string stage;
  Result result;
  /// The source that it was pushed to, and its timestamp if it had one.
  std::string source{};
  std::optional<Timestamp> timestamp{};
};

enum class StreamEnd : std::uint8_t {
  closed,
  idle,    ///< Its `idle_timeout` passed.
  failed,  ///< A stage failed an item, and the stream was to end if one did.
  cancelled,
  shut_down,  ///< The pipeline or its runtime was destroyed.
};

/// As it is spelt above.
std::string_view to_string(StreamEnd end) noexcept;

/// A stream's callbacks run on the runtime's threads, one at a time. Slow ones hold up no other
/// stream. What they throw becomes a warning.
struct PipelineStreamOptions {
  /// Gets results and reports. Those that come from one source and leave by one stage are in the
  /// order of the pushes.
  std::function<void(const Delivery&)> on_result{};
  /// The last call.
  std::function<void(StreamEnd)> on_end{};
  /// At each stage, items of a higher priority go first.
  int priority = 0;
  /// The stream closes itself when it has had no item in the pipeline for this long.
  std::optional<std::chrono::nanoseconds> idle_timeout{};
  /// Whether a stage's error cancels the later pushes. A drop or an expiry never does.
  bool ends_on_failure = false;
};

/// Items that share each stage's state and keep their order. Copies refer to the same stream, which
/// stays open without them. Any thread may use it, but the pipeline's own stages and callbacks get
/// an error from a call that would have to wait.
class PipelineStream {
 public:
  /// Waits for room if the first channel blocks, and returns false if it refuses. Either way the
  /// item is reported to `on_result`. Throws if the stream is not open.
  bool push(Item item, const RequestOptions& options = {}) const;
  /// Where `push` would wait or be refused, it returns false and nothing is pushed or reported.
  bool try_push(Item item, const RequestOptions& options = {}) const;
  /// The same for an item with a timestamp. If that is before the source's last, the item fails
  /// with `invalid_argument`, and they return false.
  bool push_at(Timestamp timestamp, Item item, const RequestOptions& options = {}) const;
  bool try_push_at(Timestamp timestamp, Item item, const RequestOptions& options = {}) const;

  /// The same stream, but its pushes go to this one of the pipeline's `sources`, and not the first.
  PipelineStream source(const std::string& name) const;

  /// Waits until the stages and `on_result` have dealt with all that was pushed.
  void drain() const;
  /// Returns at once. The items that were pushed go on, and then each stage is flushed.
  void close() const;
  /// Returns at once. The items in the pipeline are reported as `cancelled`, and nothing is
  /// flushed.
  void cancel() const;
  /// Waits until `on_end` has returned.
  StreamEnd wait() const;

  bool is_open() const;
  const std::string& key() const;

 private:
  friend class Pipeline;
  explicit PipelineStream(std::shared_ptr<actors::StreamState> stream)
      : stream_(std::move(stream)) {}

  std::shared_ptr<actors::StreamState> stream_;
  std::size_t source_ = 0;
};

struct PipelineOptions {
  /// All the fields of what is pushed to the first source, to check the first stages against.
  std::optional<std::vector<Port>> inputs{};
  /// Where results wait for `on_result`.
  Channel results{};
  /// With this many that have not ended, `open` throws `overloaded`.
  std::size_t max_streams = 65'536;
  /// With this many that have not ended, what `submit` returns ends in `overloaded`.
  std::size_t max_requests = 1024;
  /// The most streams whose callbacks run at once, as for a function's `Stage::concurrency`.
  std::size_t result_concurrency = 0;
  /// What each stream is pushed to, such as a camera and a microphone. Stages name them in `from`.
  std::vector<std::string> sources{Stage::input};
};

struct PipelineRequestOptions {
  /// As for a request and for a stream.
  std::optional<std::chrono::nanoseconds> deadline{};
  int priority = 0;
};

/// What a stage has done since the pipeline was built or its counters were reset.
struct StageCounters {
  /// From an item's arrival in the channel to the end of the stage's work on it, within 4%.
  struct Latency {
    std::chrono::nanoseconds p50{};
    std::chrono::nanoseconds p90{};
    std::chrono::nanoseconds p99{};
    std::chrono::nanoseconds max{};
  };

  std::string name;
  /// The items in its channel now.
  std::size_t depth = 0;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  /// By the channel's policy, refusals included.
  std::uint64_t dropped = 0;
  std::uint64_t expired = 0;
  std::uint64_t cancelled = 0;
  /// How many batches there were of each size.
  std::map<std::size_t, std::uint64_t> batch_sizes{};
  Latency latency{};
};

/// The results that have come one way through a pipeline.
struct PathCounters {
  /// The source, the branch that each Route chose, and the stage that they left by.
  std::vector<std::string> stages;
  std::uint64_t delivered = 0;
  /// From the call of `push` to that of `on_result`.
  StageCounters::Latency latency{};
};

/// Stages joined by bounded channels. They are actors on the runtime's threads, and any thread may
/// use the pipeline.
///
///     troupe::Pipeline pipeline(runtime, {
///         {"decode", stages::Map{decode}},
///         {"classify", stages::Infer{.model = model, .batching = {.max_size = 8}}},
///     });
///     troupe::PipelineStream camera = pipeline.open("door", {.on_result = show});
///     camera.push({{"jpeg", bytes}});
class Pipeline {
 public:
  /// Throws if the stages do not fit together. Those that no other reads give the results.
  Pipeline(const Runtime& runtime, std::vector<Stage> stages, const PipelineOptions& options = {});
  Pipeline(Pipeline&& other) noexcept;
  Pipeline& operator=(Pipeline&& other) noexcept;
  /// Reports the items in it as `shut_down`, and waits for the callbacks, unless it is inside one.
  ~Pipeline();

  /// Throws if a stream with this key is open.
  PipelineStream open(std::string key, PipelineStreamOptions options = {}) const;
  /// The open stream with this key.
  std::optional<PipelineStream> find(const std::string& key) const;

  /// Sends one item through as a stream of its own, which must give one result. It returns at once,
  /// and every error arrives in the result.
  Pending submit(Item item, const PipelineRequestOptions& options = {}) const;

  /// Closes every stream, and waits for them and for the requests. It takes no more afterwards.
  void close_and_wait() const;

  /// Loads a model and warms it up on the calling thread, and then has a stage use it for the
  /// batches that it starts from now on. Streams keep their feedback, and the new model's custom
  /// operators start afresh. If it throws, nothing changes.
  ///
  /// It warms up on `samples`, or else on zeros in the shapes of the stage's largest batch.
  void swap_model(const std::string& stage, const ModelSource& model,
                  const std::vector<Item>& samples = {}) const;

  /// For each stage, after those that it reads from, and lastly for the channel of "results".
  std::vector<StageCounters> counters() const;
  /// For each path that a result has taken. Past 1,024 of them, some are counted together.
  std::vector<PathCounters> path_counters() const;
  void reset_counters() const;

 private:
  friend std::string to_dot(const Pipeline& pipeline);

  std::shared_ptr<actors::PipelineCore> core_;
};

/// Its sources, stages and channels in Graphviz's language.
std::string to_dot(const Pipeline& pipeline);

}  // namespace troupe
