#include "actors/nodes/recorded/region_actor.hpp"

#include "kernels/copy.hpp"

namespace troupe::actors {

RegionActor::RegionActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : BranchActor(config, frame, node), device_(frame.submitter()), replays_(submission_, frame) {}

void RegionActor::begin(ExecutionUnit& unit) {
  const Submission::Piece piece(submission_);
  // Nothing could watch the nodes of a recording.
  if (frame().inspection() != nullptr || !replay()) enter(0, unit);
}

bool RegionActor::replay() {
  std::vector<Tensor> given;
  for (const Payload& input : inputs) {
    given.push_back(input.value.is_tensor() ? input.value.tensor() : Tensor());
    submission_.read(input.value);
  }
  const Replay* const replay =
      replays_.find(given, ReplayCache::usual_sightings, [&](Replay& fresh) {
        for (const Tensor& input : given) fresh.inputs.push_back(fresh.recorded.place_for(input));
        fresh.outputs = fresh.recorded.record(planned().bodies[0], fresh.inputs);
      });
  if (replay == nullptr) return false;

  const kernels::Context& device = submission_.context();
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (!is_on_host(given[index])) kernels::copy(device, given[index], replay->inputs[index]);
  }
  replay->recorded.launch();
  for (std::size_t index = 0; const Tensor& result : replay->outputs) {
    outputs[index++] = is_on_host(result) ? result : kernels::duplicate_in_layout(device, result);
  }
  return true;
}

}  // namespace troupe::actors
