#pragma once

#include "actors/nodes/loop_actor.hpp"
#include "actors/nodes/recorded/replay_cache.hpp"

namespace troupe::actors {

/// A Loop whose body can be recorded. The accelerator then runs the iterations and decides when
/// they end. It does so in stints of a few milliseconds, between which the request can be stopped.
///
/// A loop that is short and new, or whose states change shape, runs in frames instead. So does one
/// in which a kernel has faulted, from the start, since only frames can say in which iteration.
class RecordedLoopActor final : public LoopActor {
 public:
  RecordedLoopActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void begin(ExecutionUnit& unit) override;
  Progress advance(ExecutionUnit& unit) noexcept override;

  /// The first iteration's carried values, slices and captures. Null for what is not a tensor.
  std::vector<Tensor> first_arguments() const;
  void record(Replay& replay, std::span<const Tensor> arguments) const;
  void launch_stint();
  /// Stacks the steps of the stint that is done, and launches another or concludes the loop.
  void follow_stint();

  Submission& submission_ = device_.on_gpu();
  ReplayCache replays_;
  const Replay* replay_ = nullptr;
  /// Null unless the loop is running as a recording.
  WorkPtr stint_;
  Download counters_;
  Download goes_on_;
  std::int64_t iterations_ = 0;
};

}  // namespace troupe::actors
