#pragma once

#include <caf/actor_config.hpp>
#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>
#include <vector>

namespace troupe::actors {

/// Makes a `Receiver`, which needs no launch, and adds the reference that keeps it to `owned`.
template <class Actor, class... Arguments>
Actor* spawn_into(std::vector<caf::strong_actor_ptr>& owned, caf::actor_system& system,
                  Arguments&... arguments) {
  caf::actor_config config;
  owned.push_back(caf::make_actor<Actor, caf::strong_actor_ptr>(
      system.next_actor_id(), system.node(), &system, config, arguments...));
  return static_cast<Actor*>(owned.back()->get());
}

}  // namespace troupe::actors
