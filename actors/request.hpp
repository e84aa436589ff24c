#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/job.hpp"
#include "actors/loaded_model.hpp"
#include "troupe/request.hpp"

namespace troupe::actors {

class Frame;

/// A longer time counts as for ever, since adding it to the clock could overflow.
inline constexpr std::chrono::nanoseconds longest_wait = std::chrono::years(100);

/// One request, from admission to its last callback. It waits in the device's queue as a job, and
/// takes a frame only when a thread starts it.
class Request final : public Job, public std::enable_shared_from_this<Request> {
 public:
  using Callback = std::function<void(const Result&)>;
  using TimePoint = std::chrono::steady_clock::time_point;

  /// With a sequencer, the result is held back until those before it have been delivered.
  explicit Request(std::shared_ptr<LoadedModel> model, std::shared_ptr<Sequencer> sequencer = {});
  ~Request() override;

  /// When a request made now with these options would expire.
  static std::optional<TimePoint> deadline_for(const LoadedModel& model,
                                               const RequestOptions& options);

  /// Checks the inputs and queues the request. If anything is wrong, the request ends with it.
  void submit(Inputs inputs, std::optional<TimePoint> deadline);
  /// The same, but the calling thread works on it and waits for it.
  const Result& run_here(Inputs inputs, std::optional<TimePoint> deadline);

  /// `reason` is `cancelled` or `deadline_exceeded`. The first to be given counts.
  void stop(ErrorCode reason);
  bool is_stopped() const {
    return stop_reason_.load(std::memory_order_relaxed) != not_stopped || gate_.is_closed();
  }
  Error why_stopped() const;

  /// Ends the request, once. It gives the frame back, so the sink must do nothing afterwards.
  void finish(Result result) noexcept;
  /// Shows the result to waiters, runs the callbacks and leaves the runtime.
  void deliver() noexcept;

  bool is_done() const { return done_; }
  /// Null if `limit` comes first.
  const Result* wait(std::optional<TimePoint> limit = {});
  void then(Callback callback);

  /// Whether the calling thread is inside a callback that a runtime would have to wait for.
  static bool is_delivering();

 private:
  static constexpr ErrorCode not_stopped = ErrorCode::internal;

  bool admit(Inputs inputs, std::optional<TimePoint> deadline);
  void run(Worker& worker) noexcept override;
  /// Passes the result to the sequencer if there is one, or else delivers it.
  void conclude() noexcept;
  void reveal();

  /// Keeps `gate_` and `threads_` there, even after the runtime has shut down.
  const std::shared_ptr<RuntimeCore> runtime_;
  Gate& gate_;
  ThreadPool& threads_;
  const std::shared_ptr<Sequencer> sequencer_;

  // These are held while the request is in flight.
  std::shared_ptr<LoadedModel> model_;
  std::shared_ptr<Request> self_;
  Gate::Pass pass_;
  std::vector<Value> inputs_;
  std::unique_ptr<Frame> frame_;

  std::optional<TimePoint> deadline_;
  std::atomic<ErrorCode> stop_reason_ = not_stopped;

  std::optional<Result> result_;
  std::mutex mutex_;
  std::condition_variable revealed_;
  std::atomic<bool> done_ = false;
  std::vector<Callback> callbacks_;
};

}  // namespace troupe::actors
