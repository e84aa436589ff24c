#include "bindings/caf/stream_actor.hpp"

namespace troupe {

// The actors are dynamically typed inside, where they also take errands.

ModelActor spawn_actor(caf::actor_system& system, const Runtime& runtime, Model model) {
  // A model is not told when its runtime shuts down, but a pipeline beside it is.
  const Stage unused{"unused", stages::Map{[](const Item& item) { return item; }}};
  auto lifeline = std::make_shared<bindings::Lifeline>(
      std::make_shared<const Pipeline>(runtime, std::vector{unused}));
  bindings::RequestActor::Submit submit =
      [model = std::move(model)](Inputs inputs, const PipelineRequestOptions& options) {
        return model.submit(std::move(inputs), {.deadline = options.deadline});
      };
  return caf::actor_cast<ModelActor>(
      system.spawn<bindings::RequestActor>(std::move(lifeline), std::move(submit)));
}

PipelineActor spawn_actor(caf::actor_system& system,
                          const std::shared_ptr<const Pipeline>& pipeline,
                          const PipelineActorOptions& options) {
  if (!pipeline) throw Error(ErrorCode::invalid_argument, "the pipeline is null");
  return caf::actor_cast<PipelineActor>(system.spawn<bindings::StreamActor>(
      std::make_shared<bindings::Lifeline>(pipeline), pipeline, options));
}

}  // namespace troupe
