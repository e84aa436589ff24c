#pragma once

#include <optional>
#include <vector>

#include "actors/model/loaded_model.hpp"
#include "actors/model/promise.hpp"
#include "actors/nodes/execution.hpp"

namespace troupe::actors {

class Frame;

/// One request, from admission to its last callback. It waits in the device's queue as a job, and
/// takes a frame only when a thread starts it.
class Request final : public Execution,
                      public Promise,
                      private Line::Member,
                      public std::enable_shared_from_this<Request> {
 public:
  /// With a sequencer, the result is held back until those before it have been delivered. Without
  /// an affinity, it has its model's.
  explicit Request(std::shared_ptr<LoadedModel> model, std::shared_ptr<Sequencer> sequencer = {},
                   const std::shared_ptr<Affinity>& affinity = {});
  ~Request() override;

  /// When a request made now with these options would expire.
  static std::optional<TimePoint> deadline_for(const LoadedModel& model,
                                               const RequestOptions& options);

  /// Call before it is submitted. The observer may be null.
  void watch_with(std::shared_ptr<Observer> observer) { observer_ = std::move(observer); }
  /// Has it count towards the limit of its model's queue.
  void count_as_queued() { place_in_queue_ = ++model_->queued; }
  /// Leaves these outputs as they are if they are caches.
  void keep_caches(std::vector<bool> outputs) { kept_caches_ = std::move(outputs); }
  /// Lets workers keep these outputs, which will be these inputs of a later request.
  void feed_back(std::span<const ir::Carry> feedback);
  void join(std::shared_ptr<Collective> team) { collective_ = std::move(team); }

  /// Checks the inputs and queues the request. If anything is wrong, the request ends with it.
  void submit(Inputs inputs, std::optional<TimePoint> deadline);
  /// The same, but the calling thread works on it and waits for it.
  const Result& run_here(Inputs inputs, std::optional<TimePoint> deadline);

  /// `reason` is `cancelled` or `deadline_exceeded`. The first to be given counts.
  void stop(ErrorCode reason);
  void cancel() override { stop(ErrorCode::cancelled); }

  /// Shows the result to waiters, runs the callbacks and leaves the runtime.
  void deliver() noexcept;

 private:
  /// Whether it can start now. If not, it has ended or waits in its model's line.
  bool admit(Inputs inputs, std::optional<TimePoint> deadline, bool caller_waits);
  void choose_program();
  /// Waits for the end, and brings that about if the thread is interrupted.
  void see_through(FunctionRef<bool(TimePoint)> wait_until);
  void wake(ExecutionUnit* /*unit*/) noexcept override { threads_.post(*this); }
  const Line* line() const override { return line_.get(); }
  Affinity* affinity() const override { return affinity_.get(); }
  RemoteScope* remote_scope() const override { return remote_scope_.get(); }
  Collective* collective() const override { return collective_.get(); }
  bool keeps_cache(std::size_t output) const override {
    return output < kept_caches_.size() && kept_caches_[output];
  }

  void run(ExecutionUnit& unit) noexcept override;
  void complete(const Payload& ending, std::span<Envelope> results,
                ExecutionUnit& unit) noexcept override;
  /// Ends the request, once.
  void finish(Result result) noexcept;
  /// Passes the result to the sequencer if there is one, or else delivers it.
  void conclude() noexcept;
  void refuse_deadlock() const override;

  /// Keeps the device there, even after the runtime has shut down.
  const std::shared_ptr<RuntimeCore> runtime_;
  ComputeDevice& device_;
  ThreadPool& threads_;
  const std::shared_ptr<Sequencer> sequencer_;
  std::shared_ptr<Affinity> affinity_;
  const std::shared_ptr<Line> line_;
  const bool is_remote_;

  // These are held while the request is in flight.
  std::shared_ptr<LoadedModel> model_;
  const Program* program_;
  std::shared_ptr<Request> self_;
  Gate::Pass pass_;
  std::vector<Value> inputs_;
  std::unique_ptr<Frame> frame_;
  std::shared_ptr<Observer> observer_;
  std::shared_ptr<Collective> collective_;
  std::vector<bool> kept_caches_;
  std::unique_ptr<RemoteScope> remote_scope_;

  std::optional<TimePoint> deadline_;
  /// From 1, or 0 if it is not counted.
  std::size_t place_in_queue_ = 0;

  /// It is `done_` only later, if a sequencer holds the result back.
  Completion concluded_;
};

}  // namespace troupe::actors
