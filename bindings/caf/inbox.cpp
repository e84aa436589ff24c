#include "bindings/caf/inbox.hpp"

#include <caf/abstract_actor.hpp>
#include <caf/mailbox_element.hpp>

namespace troupe::bindings {

void Inbox::post(std::function<void()> run) {
  auto letter =
      caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, Errand{std::move(run)});
  caf::strong_actor_ptr& receiver = letter->content().get_mutable_as<Errand>(0).receiver;
  const std::scoped_lock lock(mutex_);
  // This thread must keep no reference. If it had the last, the actor would exit here, under the
  // lock and on a thread that its system does not wait for. The letter's sender will not do either,
  // because `enqueue` takes a copy of that.
  receiver = actor_.lock();
  if (caf::actor_control_block* const actor = receiver.get()) {
    actor->enqueue(std::move(letter), nullptr);
  }
}

void Inbox::close() {
  const std::scoped_lock lock(mutex_);
  actor_.reset();
}

}  // namespace troupe::bindings
