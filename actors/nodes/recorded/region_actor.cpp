#include "actors/nodes/recorded/region_actor.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/nodes/shared_products.hpp"
#include "kernels/copy.hpp"

namespace troupe::actors {

RegionActor::RegionActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : BranchActor(config, frame, node),
      device_(frame.submitter()),
      caches_(node.bodies[0]),
      replays_(submission_, frame) {}

void RegionActor::begin(ExecutionUnit& unit) {
  const Submission::Piece piece(submission_);
  // Nothing could watch the nodes of a recording.
  if (frame().inspection() != nullptr || has_company() || !replay()) enter(0, unit);
}

bool RegionActor::has_company() const {
  const Sweep* const sweep = frame().execution().ticket.sweep;
  if (sweep == nullptr || sweep->requests() < 2) return false;
  return std::ranges::any_of(planned().bodies[0].nodes, [&](const PlanNode& node) {
    return frame().pool().shared_products()->find(node) != nullptr;
  });
}

bool RegionActor::replay() {
  std::vector<Tensor> given;
  for (const Payload& input : inputs) {
    given.push_back(input.value.is_tensor() ? input.value.tensor() : Tensor());
    submission_.read(input.value);
  }
  const std::vector<Tensor> seen = caches_.without_lengths(given);
  const Replay* const replay =
      replays_.find(seen, ReplayCache::usual_sightings, [&](Replay& fresh) {
        for (const Tensor& input : seen) fresh.inputs.push_back(fresh.recorded.place_for(input));
        fresh.recorded.leave_caches_of(caches_.nodes());
        fresh.outputs = fresh.recorded.record(planned().bodies[0], fresh.inputs);
      });
  if (replay == nullptr) return false;

  std::ranges::fill(outputs, Value());
  std::vector<kernels::Copy> copies;
  try {
    copies = caches_.grow(submission_, replay->recorded, given, outputs);
  } catch (const Error&) {
    // The frame will meet the same error, and say where.
    std::ranges::fill(outputs, Value());
    submission_.finish();
    return false;
  }
  for (std::size_t index = 0; index < seen.size(); ++index) {
    if (!is_on_host(seen[index])) copies.push_back({seen[index], replay->inputs[index]});
  }
  submission_.copy_all(std::move(copies));
  replay->recorded.launch();
  const std::vector<Tensor> results = submission_.duplicate_all(replay->outputs);
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!outputs[index].is_tensor()) outputs[index] = results[index];
  }
  return true;
}

}  // namespace troupe::actors
