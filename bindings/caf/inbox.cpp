#include "bindings/caf/inbox.hpp"

#include <caf/abstract_actor.hpp>
#include <caf/make_message.hpp>

namespace troupe::bindings {

void Inbox::post(std::function<void()> run) {
  auto letter = caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                          caf::make_message(Errand{std::move(run)}));
  const std::scoped_lock lock(mutex_);
  // The reference travels in the letter. If it were the last and ended here, the actor would exit
  // on a thread that its system does not wait for.
  letter->sender = actor_.lock();
  if (caf::actor_control_block* const actor = letter->sender.get()) {
    actor->enqueue(std::move(letter), nullptr);
  }
}

void Inbox::close() {
  const std::scoped_lock lock(mutex_);
  actor_.reset();
}

}  // namespace troupe::bindings
