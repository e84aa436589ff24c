#pragma once

// Supervisors are the ordinary CAF actors of devices, models and pipelines' clocks. They run on the
// control thread, so they never wait behind a kernel.

#include <caf/actor_registry.hpp>
#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "actors/scheduler/actor_name.hpp"

namespace troupe::actors {

/// CAF's default handlers print, which a library must not.
class Supervisor : public caf::event_based_actor {
 public:
  explicit Supervisor(caf::actor_config& config) : event_based_actor(config) {
    set_default_handler(caf::drop);
    set_exception_handler(
        [](std::exception_ptr& /*exception*/) { return make_error(caf::sec::runtime_error); });
  }
};

/// Its constructor runs on the calling thread. The registry then holds the actor until it exits.
template <class Actor, class... Arguments>
ActorName spawn_supervisor(caf::actor_system& system, Arguments&&... arguments) {
  // Not `system.spawn`, which would take over the calling thread's logger as the system's
  // constructor does.
  caf::actor_config config(system.dummy_execution_unit());
  const auto actor =
      caf::make_actor<Actor, caf::actor>(system.next_actor_id(), system.node(), &system, config,
                                         std::forward<Arguments>(arguments)...);
  caf::actor_cast<Actor*>(actor)->launch(config.host, /*lazy=*/false, /*hide=*/true);
  system.registry().put(actor.id(), actor);
  return {&system, actor.id()};
}

/// Null once it has exited.
inline caf::actor actor_of(ActorName name) {
  return name.system->registry().get<caf::actor>(name.id);
}

/// For what only makes something happen sooner. Says whether there was memory to do it.
bool if_memory_allows(const auto& action) noexcept try {
  action();
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

template <class Content>
bool try_send(ActorName receiver, const Content& content) noexcept {
  return if_memory_allows([&] { caf::anon_send(actor_of(receiver), content); });
}

/// At the latest, it exits when its system ends.
inline void ask_to_exit(ActorName actor) noexcept {
  try_send(actor, caf::exit_msg{nullptr, caf::exit_reason::user_shutdown});
}

}  // namespace troupe::actors
