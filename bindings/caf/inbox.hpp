#pragma once

#include <caf/actor_control_block.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <functional>
#include <mutex>

namespace troupe::bindings {

/// A message that its receiver runs. It never leaves the process.
struct Errand {
  std::function<void()> run;
  /// It keeps the receiver alive on the way.
  caf::strong_actor_ptr receiver{};
};

/// How Troupe's callbacks reach an actor. It does not keep the actor alive, and once it has been
/// closed it touches neither the actor nor its system, so a callback may outlive both.
class Inbox {
 public:
  explicit Inbox(caf::actor_control_block* actor) : actor_(actor) {}

  /// Has the actor call `run`, unless it exits first. Any thread may post.
  void post(std::function<void()> run);
  void close();

 private:
  std::mutex mutex_;
  caf::weak_actor_ptr actor_;
};

}  // namespace troupe::bindings

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::bindings::Errand)
