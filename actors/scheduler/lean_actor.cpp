#include "actors/scheduler/lean_actor.hpp"

#include <caf/make_message.hpp>
#include <caf/sec.hpp>

#include "actors/scheduler/execution_unit.hpp"
#include "actors/scheduler/thread_pool.hpp"

namespace troupe::actors {

caf::message Envelope::move_content_to_message() { return caf::make_message(std::move(payload())); }
caf::message Envelope::copy_content_to_message() const {
  return caf::make_message(std::get<0>(data()));
}

Receiver::Receiver(caf::actor_config& config, std::size_t port_count)
    : monitorable_actor(config), mailbox_(port_count) {}

void Receiver::enqueue(caf::mailbox_element_ptr message, caf::execution_unit* unit) {
  if (const caf::mailbox_element& element = *message; typeid(element) != typeid(Envelope)) {
    bounce(message, make_error(caf::sec::unexpected_message));
    return;
  }
  // The envelope is this actor's own, and may be gone as soon as it has been accepted.
  accept(static_cast<Envelope&>(*message.release()), unit);
}

LeanActor::LeanActor(caf::actor_config& config, ThreadPool& pool, std::size_t port_count)
    : Receiver(config, port_count), pool_(pool), awaited_(port_count) {}

void LeanActor::accept(Envelope& /*envelope*/, caf::execution_unit* unit) noexcept {
  // The only sender that is left need not tell the others.
  if (awaited_.load(std::memory_order_acquire) == 1 ||
      awaited_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    schedule(unit);
  }
}

void LeanActor::schedule(caf::execution_unit* unit) noexcept {
  // The sender's unit may be another device's or the network's, or there may be none.
  ExecutionUnit* const here = ExecutionUnit::current();
  if (here != nullptr && here == unit && &here->pool() == &pool_) {
    here->wake(*this);
  } else {
    pool_.post_urgently(*this);
  }
}

void LeanActor::run(ExecutionUnit& unit) noexcept {
  awaited_.store(mailbox().size(), std::memory_order_relaxed);
  fire(unit);
}

Outbox::Outbox(const Routes& routes, std::span<Receiver* const> actors,
               const caf::strong_actor_ptr& sender) {
  for (const Route& route : routes) {
    Receiver* const receiver = actors[route.receiver];
    Envelope& envelope = receiver->mailbox()[route.port];
    envelope.sender = sender;
    deliveries_.push_back({receiver, &envelope, route.output, route.moves});
  }
}

void Outbox::send(std::span<Value> outputs, const Payload& ending,
                  ExecutionUnit& unit) const noexcept {
  for (const Delivery& delivery : std::span(deliveries_)) {
    Payload& payload = delivery.envelope->payload();
    if (!ending.has_value()) {
      if (delivery.output != cue) payload = ending;
    } else if (delivery.output < cue) {
      payload.value =
          delivery.moves ? std::move(outputs[delivery.output]) : outputs[delivery.output];
    }
    delivery.envelope->stamp = unit.stamp;
    delivery.receiver->enqueue(caf::mailbox_element_ptr(delivery.envelope), &unit);
  }
}

}  // namespace troupe::actors
