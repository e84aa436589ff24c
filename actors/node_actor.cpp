#include "actors/node_actor.hpp"

#include "actors/frame.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {
namespace {

/// Made in advance, for when there is no memory left to describe a failure.
const auto out_of_memory = std::make_shared<const Error>(ErrorCode::out_of_memory, "out of memory");

}  // namespace

NodeActor::NodeActor(caf::actor_config& config, ThreadPool& pool, const Frame& frame,
                     const PlanNode& node, const cpu::Context& context)
    : LeanActor(config, pool, node.intake.ports.size()),
      frame_(frame),
      node_(node),
      call_(node.op, node.kernel, context, node.intake.constants, node.output_count) {}

void NodeActor::connect(std::span<LeanActor* const> actors) {
  outbox_ = {node_.routes, actors, ctrl()};
}

bool NodeActor::is_heavy() const {
  // It goes by the last request. A tensor of this size takes some microseconds at the least.
  constexpr std::int64_t heavy_elements = 1 << 15;
  return call_.weight() >= heavy_elements;
}

void NodeActor::fire(Worker& worker) noexcept {
  Payload ending = open_mail();
  if (ending.has_value()) ending = frame_.is_stopped() ? Payload{.skipped = true} : run_kernel();
  if (!ending.has_value()) call_.clear();
  for (const std::size_t output : node_.unread) call_.outputs()[output] = {};
  outbox_.send(call_.outputs(), ending, worker);
}

Payload NodeActor::open_mail() {
  Payload ending;
  const std::size_t* input = node_.intake.ports.data();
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

Payload NodeActor::run_kernel() noexcept {
  try {
    call_.run();
    return {};
  } catch (...) {
    try {
      return {.failure =
                  std::make_shared<Error>(node_.label.explain(current_error(), call_.facts()))};
    } catch (...) {
      return {.failure = out_of_memory};
    }
  }
}

}  // namespace troupe::actors
