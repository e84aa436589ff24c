#include "actors/pipeline/alarm_clock.hpp"

#include "actors/scheduler/supervisor.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::TimePoint)

namespace troupe::actors {
namespace {

class AlarmActor final : public Supervisor {
 public:
  AlarmActor(caf::actor_config& config, std::function<void()> ring) : Supervisor(config) {
    become([this](TimePoint time) { scheduled_send(this, time, caf::tick_atom::value); },
           [ring = std::move(ring)](caf::tick_atom /*alarm*/) { ring(); });
  }
};

}  // namespace

AlarmClock::AlarmClock(caf::actor_system& system, std::function<void()> ring)
    : actor_(spawn_supervisor<AlarmActor>(system, std::move(ring))) {}

void AlarmClock::set(TimePoint time) const { caf::anon_send(actor_of(actor_), time); }

void AlarmClock::stop() const noexcept { ask_to_exit(actor_); }

}  // namespace troupe::actors
