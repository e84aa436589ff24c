#include "actors/cluster/client/remote_actor.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/ir/control.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

RemoteActor::RemoteActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node) {
  inputs.resize(node.intake.constants.size());
  outputs.resize(node.output_count);
}

void RemoteActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  if (std::exchange(is_waiting_, false)) {
    conclude();
  } else if (submit()) {
    return;
  }
  std::ranges::fill(inputs, Value());
  if (!ending.has_value()) std::ranges::fill(outputs, Value());
  if (const auto& result = planned().result) frame().destination(*result) = {};
  send(outputs, std::exchange(ending, {}), unit);
}

bool RemoteActor::submit() noexcept try {
  ending = open_mail([&](std::size_t input, Value&& value) { inputs[input] = std::move(value); });
  ending.skipped |= is_stopped();
  if (!ending.has_value()) return false;
  // The link may still be sending them after the request has ended, so none may be borrowed.
  for (Value& input : inputs) input = kernels::for_application(frame().plan().context, input);
  affinity = frame().execution().affinity();
  is_traced = probe() != nullptr;
  losses = 0;
  is_waiting_ = true;
  ended.reset();
  ended.listen(*this);
  static_cast<Cluster*>(frame().plan().deployment)
      ->submit(planned().op.as<ops::Remote>().subgraph, *this);
  return true;
} catch (...) {
  is_waiting_ = false;
  ending = frame().failure_of(planned());
  return false;
}

void RemoteActor::conclude() noexcept try {
  if (probe() != nullptr) {
    const Visit visit(&frame().execution());
    replay(std::exchange(timelines, {}), probe()->activity(), *frame().inspection());
  }
  if (ending.has_value()) return check_outputs();
  if (const std::string path = frame().path(); ending.failure && !path.empty()) {
    fail(ending.failure->code(), "in {}, {}", in_quotes(path), ending.failure->what());
  }
} catch (...) {
  ending = {.failure = current_failure()};
}

void RemoteActor::check_outputs() const {
  const ir::Graph& body = *planned().op.bodies().front();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    check_answer(outputs[index], body.outputs[index].edge->type);
  }
}

}  // namespace troupe::actors
