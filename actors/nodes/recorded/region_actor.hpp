#pragma once

#include "actors/nodes/branch_actor.hpp"
#include "actors/nodes/recorded/passing_caches.hpp"
#include "actors/nodes/recorded/replay_cache.hpp"

namespace troupe::actors {

/// A Region. It runs its body in a frame, like a branch, until its inputs repeat. From then on it
/// is one fused node, which launches a recording.
class RegionActor final : public BranchActor {
 public:
  RegionActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

  /// Errors do not mention regions.
  std::string name_of(std::int64_t /*activation*/) const override { return {}; }

 private:
  void begin(ExecutionUnit& unit) override;
  /// Whether its products would gain more from meeting those of other requests.
  bool has_company() const;
  /// Returns false if there is no recording for the inputs.
  bool replay();

  const Submitter device_;
  Submission& submission_ = device_.on_gpu();
  const PassingCaches caches_;
  ReplayCache replays_;
};

}  // namespace troupe::actors
