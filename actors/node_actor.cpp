#include "actors/node_actor.hpp"

#include "actors/frame.hpp"
#include "actors/offload/submission.hpp"
#include "actors/worker.hpp"

namespace troupe::actors {

NodeActor::NodeActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : LeanActor(config, frame.pool().threads(), node.intake.ports.size()),
      frame_(frame),
      node_(node) {}

KernelActor::KernelActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      submission_(node.site == ir::Site::accelerator ? frame.make_submission() : nullptr),
      call_(node.op, node.kernel, submission_ ? submission_->context() : frame.plan().context,
            node.intake.constants, node.output_count) {
  if (submission_) submission_->culprit = {.frame = &frame, .node = &node, .call = &call_};
}

KernelActor::~KernelActor() = default;

void KernelActor::fire(Worker& worker) noexcept {
  Payload ending = open_mail();
  if (const std::optional<std::size_t>& result = planned().result) {
    call_.set_destination(std::move(frame().destination(*result)));
  }
  if (ending.has_value()) ending = frame().is_stopped() ? Payload{.skipped = true} : run_kernel();
  if (submission_) submission_->finish();
  if (!ending.has_value()) call_.clear();
  worker.charge_wakes_to(*this);
  send(call_.outputs(), ending, worker);
}

Payload KernelActor::open_mail() {
  Payload ending;
  const std::size_t* input = planned().intake.ports.data();
  for (Envelope& envelope : mailbox()) {
    Payload& payload = envelope.payload();
    if (!payload.has_value()) {
      ending.absorb(std::exchange(payload, {}));
    } else if (*input != signal) {
      call_.set_input(*input, std::move(payload.value));
    }
    ++input;
  }
  return ending;
}

Payload KernelActor::run_kernel() noexcept try {
  for (std::size_t input = 0; submission_ && input < call_.input_count(); ++input) {
    submission_->read(call_.value(input));
  }
  // Reading the clock would double the cost of the cheapest kernels, so those are only sampled.
  constexpr unsigned runs_per_sample = 64;
  constexpr std::chrono::microseconds worth_timing(2);
  if (call_.prepare() || cost >= worth_timing || ++runs_ % runs_per_sample == 0) {
    const auto start = std::chrono::steady_clock::now();
    call_.run();
    cost = std::chrono::steady_clock::now() - start;
  } else {
    call_.run();
  }
  return {};
} catch (...) {
  return frame().failure_of(planned(), &call_);
}

}  // namespace troupe::actors
