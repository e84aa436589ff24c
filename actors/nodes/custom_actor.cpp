#include "actors/nodes/custom_actor.hpp"

#include "actors/nodes/affinity.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

/// Tells the actor once how a deferred call ended. The event's callback owns it, so it also notices
/// when the event is dropped.
class CustomActor::Deferral {
 public:
  explicit Deferral(CustomActor& actor) : actor_(&actor) {}
  Deferral(const Deferral&) = delete;
  Deferral& operator=(const Deferral&) = delete;
  ~Deferral() {
    report([] {
      fail(ErrorCode::custom_failed, "it dropped the event from finish_later without finishing it");
    });
  }

  /// What `check` throws is the call's failure.
  void report(FunctionRef<void()> check) noexcept {
    CustomActor* const actor = std::exchange(actor_, nullptr);
    if (actor == nullptr) return;
    try {
      check();
    } catch (...) {
      actor->late_failure_ = actor->current_failure().failure;
    }
    actor->event_ended_.complete();
  }

 private:
  CustomActor* actor_;
};

CustomActor::CustomActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      device_(frame.submitter(node.placement)),
      firing_(node.op.as<ops::CustomNode>(), node.intake.constants.size(), node.output_types,
              device_.context(), device_.memory(), *this),
      blocks_(node.op.as<ops::CustomNode>().properties().blocks),
      has_state_(node.op.as<ops::CustomNode>().instance != nullptr) {}

void CustomActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  Payload ending;
  if (is_deferred_) {
    ending.failure = std::move(early_failure_);
  } else {
    ending = start(unit);
    if (is_deferred_) {
      early_failure_ = ending.failure;
      if (event_ended_.listen(*this)) return;
    }
  }
  finish(ending);
  unit.charge_wakes_to(*this);
  send(firing_.outputs(), ending, unit);
}

Payload CustomActor::start(ExecutionUnit& unit) noexcept try {
  const std::span<Value> inputs = firing_.inputs();
  Payload ending =
      open_mail([&](std::size_t input, Value&& value) { inputs[input] = std::move(value); });
  ending.skipped |= frame().is_stopped();
  if (!ending.has_value()) return ending;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (const Tensor& constant = planned().intake.constants[input]) inputs[input] = constant;
  }
  run_timed(!std::exchange(has_run_, true), [&] { call(unit); });
  return ending;
} catch (...) {
  return current_failure();
}

void CustomActor::call(ExecutionUnit& unit) {
  const Visit visit(&unit, &frame().execution());
  const Inspection* const inspection = frame().inspection();
  const bool is_monitored = inspection != nullptr && inspection->monitor() != nullptr;
  device_.begin_lending(firing_.inputs());
  const Affinity* const affinity = has_state_ ? frame().execution().affinity() : nullptr;
  firing_.prepare(is_monitored ? std::span<const std::size_t>() : planned().unread,
                  affinity != nullptr ? affinity->state.get() : nullptr);
  commit();
  const Blocking slot(blocks_);
  device_.lend([&](void* stream) { firing_.call(stream); });
}

void CustomActor::finish(Payload& ending) noexcept {
  if (std::exchange(is_deferred_, false)) {
    early_failure_.reset();
    const Failure late = std::move(late_failure_);
    if (!ending.failure) ending.failure = late;
  }
  try {
    device_.end_lending(firing_.inputs(), [&] { return firing_.written(); });
    if (ending.has_value()) firing_.collect();
  } catch (...) {
    if (!ending.failure) ending = current_failure();
  }
  if (WorkPtr work = device_.finish()) note_work(std::move(work));
  firing_.release();
  if (!ending.has_value()) std::ranges::fill(firing_.outputs(), Value());
}

Payload CustomActor::current_failure() const noexcept {
  return frame().failure_of(planned(), [&] { return firing_.facts(); });
}

bool CustomActor::is_stopped() const { return frame().is_stopped(); }

Event CustomActor::finish_later() {
  if (is_deferred_) fail(ErrorCode::custom_failed, "it called finish_later twice");
  Event event;
  event.record();
  const auto deferral = std::make_shared<Deferral>(*this);
  is_deferred_ = true;
  event_ended_.reset();
  event.then([deferral](const Event& ended) {
    deferral->report([&] {
      if (ended.query() == Event::Status::failed) {
        throw Error(ErrorCode::custom_failed, ended.message());
      }
    });
  });
  return event;
}

}  // namespace troupe::actors
