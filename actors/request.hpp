#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/execution.hpp"
#include "actors/loaded_model.hpp"
#include "troupe/request.hpp"

namespace troupe::actors {

class Frame;

/// A longer time counts as for ever, since adding it to the clock could overflow.
inline constexpr std::chrono::nanoseconds longest_wait = std::chrono::years(100);

/// One request, from admission to its last callback. It waits in the device's queue as a job, and
/// takes a frame only when a thread starts it.
class Request final : public Execution,
                      private Line::Member,
                      public std::enable_shared_from_this<Request> {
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

  /// Shows the result to waiters, runs the callbacks and leaves the runtime.
  void deliver() noexcept;

  bool is_done() const { return done_; }
  /// Null if `limit` comes first.
  const Result* wait(std::optional<TimePoint> limit = {});
  void then(Callback callback);

  /// Whether the calling thread is inside a callback that a runtime would have to wait for.
  static bool is_delivering();

 private:
  /// Whether it can start now. If not, it has ended or waits in its model's line.
  bool admit(Inputs inputs, std::optional<TimePoint> deadline, bool caller_waits);
  void choose_program();
  void take_turn() noexcept override { threads_.post(*this); }
  const Line* line() const override { return line_.get(); }

  void run(Worker& worker) noexcept override;
  void complete(const Payload& ending, std::span<Envelope> results,
                Worker& worker) noexcept override;
  /// Ends the request, once.
  void finish(Result result) noexcept;
  /// Passes the result to the sequencer if there is one, or else delivers it.
  void conclude() noexcept;
  void reveal();

  /// Keeps the gate and `threads_` there, even after the runtime has shut down.
  const std::shared_ptr<RuntimeCore> runtime_;
  ThreadPool& threads_;
  const std::shared_ptr<Sequencer> sequencer_;
  const std::shared_ptr<Line> line_;

  // These are held while the request is in flight.
  std::shared_ptr<LoadedModel> model_;
  const Program* program_;
  std::shared_ptr<Request> self_;
  Gate::Pass pass_;
  std::vector<Value> inputs_;
  std::unique_ptr<Frame> frame_;

  std::optional<TimePoint> deadline_;

  std::optional<Result> result_;
  /// It is `done_` only later, if a sequencer holds the result back.
  std::atomic<bool> concluded_ = false;
  std::mutex mutex_;
  std::condition_variable revealed_;
  std::atomic<bool> done_ = false;
  std::vector<Callback> callbacks_;
};

}  // namespace troupe::actors
