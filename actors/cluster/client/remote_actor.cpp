#include "actors/cluster/client/remote_actor.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/resident_tensor.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/probe.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/cluster/residents.hpp"
#include "graph/ir/control.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

RemoteActor::RemoteActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node), cluster_(static_cast<Cluster&>(*frame.plan().deployment)) {
  if (node.op.is<ops::Remote>()) subgraph = node.op.as<ops::Remote>().subgraph;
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
  residents.clear();
  claimed_.clear();
  kept.reset();
  if (!ending.has_value()) std::ranges::fill(outputs, Value());
  if (const auto& result = planned().result) frame().destination(*result) = {};
  send(outputs, std::exchange(ending, {}), unit);
}

bool RemoteActor::submit() noexcept try {
  ending = open_mail([&](std::size_t input, Value&& value) { inputs[input] = std::move(value); });
  ending.skipped |= is_stopped();
  if (!ending.has_value()) return false;
  if (!subgraph && ResidentTensor::of(inputs.front()) == nullptr) {
    outputs.front() = inputs.front();
    return false;
  }
  take_residents();
  // The link may still be sending them after the request has ended, so none may be borrowed.
  for (Value& input : inputs) input = kernels::for_application(frame().plan().context, input);
  feedback = frame().execution().remote_scope()->feedback;
  stays.clear();
  affinity = frame().execution().affinity();
  is_traced = probe() != nullptr;
  losses = 0;
  is_waiting_ = true;
  ended.reset();
  ended.listen(*this);
  cluster_.submit(*this);
  return true;
} catch (...) {
  is_waiting_ = false;
  ending = frame().failure_of(planned());
  return false;
}

Value RemoteActor::captured(std::size_t input) const {
  const Value& value = inputs[input];
  if (!value.is_tensor() || ResidentTensor::of(value) != nullptr ||
      protocol::bytes_in(value) < ir::least_resident_bytes) {
    return value;
  }
  const Tensor& tensor = value.tensor();
  RemoteScope& scope = *frame().execution().remote_scope();
  const auto lock = wait_for_lock(scope.mutex);
  RemoteScope::Capture& known = scope.captures[{subgraph.value_or(0), input}];
  if (TensorAccess::body(known.original) == TensorAccess::body(tensor)) return known.resident;
  const Tensor copy = kernels::for_application(frame().plan().context, value).tensor();
  const auto holding = std::make_shared<Holding>(
      Holding{.entries = {{copy.dtype(), copy.shape(), copy}}, .is_capture = true});
  known = {tensor, ResidentTensor::make(cluster_.lease(), cluster_.residents.claim(holding), 0,
                                        copy.shape())};
  return known.resident;
}

void RemoteActor::take_residents() {
  if (subgraph) {
    for (const std::size_t input : cluster_.captures_of(*subgraph)) inputs[input] = captured(input);
  }
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const ResidentTensor* const tensor = ResidentTensor::of(inputs[input]);
    if (tensor == nullptr) continue;
    residents.resize(inputs.size());
    residents[input] = tensor->resident;
    claimed_.push_back(std::exchange(inputs[input], {}));
  }
}

void RemoteActor::conclude() noexcept try {
  if (probe() != nullptr) {
    const Visit visit(&frame().execution());
    replay(std::exchange(timelines, {}), probe()->activity(), *frame().inspection());
  }
  if (ending.has_value()) return take_outputs();
  if (const std::string path = frame().path(); ending.failure && !path.empty()) {
    fail(ending.failure->code(), "in {}, {}", in_quotes(path), ending.failure->what());
  }
} catch (...) {
  ending = {.failure = current_failure()};
}

void RemoteActor::take_outputs() {
  if (!subgraph) return;
  const ir::Graph& body = *planned().op.bodies().front();
  const std::shared_ptr<Cluster> lease = kept ? cluster_.lease() : nullptr;
  for (std::uint32_t index = 0; index < outputs.size(); ++index) {
    if (kept && kept->holding->entries[index].dtype != DType::undefined)
      outputs[index] =
          ResidentTensor::make(lease, kept, index, kept->holding->entries[index].shape);
    check_answer(outputs[index], body.outputs[index].edge->type);
  }
}

}  // namespace troupe::actors
