#pragma once

#include <caf/fwd.hpp>

namespace troupe::actors {

/// Names a supervisor. Unlike a CAF handle it may outlive the system, as a `Model` may, but it can
/// be used only while the system is there.
struct ActorName {
  caf::actor_system* system = nullptr;
  caf::actor_id id = 0;
};

}  // namespace troupe::actors
