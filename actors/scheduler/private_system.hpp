#pragma once

#include <caf/fwd.hpp>
#include <chrono>
#include <functional>
#include <thread>

#include "actors/scheduler/drive.hpp"

namespace troupe::actors {

class Coordinator;

/// A private CAF system and its control thread, which runs the supervisors and never a kernel.
///
/// The system is built and destroyed on that thread, because its constructor sets a thread-local
/// logger that would otherwise replace that of an application's own system.
class PrivateSystem {
 public:
  /// `configure` may load modules. A module must start its threads when it is constructed: if its
  /// `start` throws, CAF crashes while it unwinds.
  explicit PrivateSystem(Drive drive,
                         const std::function<void(caf::actor_system_config&)>& configure = {});
  ~PrivateSystem() { stop(); }

  /// Valid until `stop`.
  caf::actor_system& system() const;
  std::chrono::steady_clock::time_point now() const;

  /// Lets the supervisors handle the messages they have, and then destroys the system.
  void stop();

  /// For a stepped system: resumes one supervisor, if any has a message; and moves the clock.
  bool step();
  void advance(std::chrono::nanoseconds time);

 private:
  Coordinator* coordinator_ = nullptr;
  std::thread thread_;
};

}  // namespace troupe::actors
