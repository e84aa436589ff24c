#include "actors/devices/device_actor.hpp"

#include <set>

#include "actors/devices/cpu_device.hpp"
#include "actors/scheduler/supervisor.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::shared_ptr<const troupe::Error>)

namespace troupe::actors {

class DeviceActor final : public Supervisor {
 public:
  DeviceActor(caf::actor_config& config, FunctionRef<std::shared_ptr<ComputeDevice>()> create,
              std::shared_ptr<ComputeDevice>& created)
      : Supervisor(config), device_(created = create()) {
    // It must not exit for want of memory, so it gets its behaviour now and its handlers never
    // throw.
    set_down_handler([this](const caf::down_msg& down) { models_.erase(down.source); });
    set_exit_handler([this](const caf::exit_msg& /*exit*/) { retire(nullptr); });
    become([this](caf::add_atom /*supervise*/, const caf::actor& model) { adopt(model); },
           [this](caf::tick_atom /*look*/) { look_for_activity(); },
           [this](const std::shared_ptr<const Error>& loss) { retire(loss); },
           [this](caf::close_atom /*again*/) { retire(nullptr); });
  }

  void on_exit() override {
    device_->stop();
    device_->trim();
    for (const caf::actor_addr& model : models_) {
      if_memory_allows([&] { send_exit(model, caf::exit_reason::user_shutdown); });
    }
  }

 private:
  using enum ComputeDevice::Activity;

  void adopt(const caf::actor& model) noexcept {
    if_memory_allows([&] {
      monitor(model);
      models_.insert(model.address());
    });
  }

  /// The timer runs only while requests do, so an idle runtime never wakes.
  void look_for_activity() {
    if (auto seen = quiet; device_->activity_.compare_exchange_strong(seen, asleep)) {
      device_->trim();
    } else {
      device_->activity_ = quiet;
      if (!remind(device_idle_time, caf::tick_atom::value)) device_->activity_ = asleep;
    }
  }

  /// It does not listen to the gate, since the last to leave that may outlast the actor system.
  void retire(const std::shared_ptr<const Error>& why) {
    constexpr std::chrono::milliseconds pause(10);
    device_->gate.close(why);
    if (device_->gate.emptied.is_done()) return quit();
    remind(pause, caf::close_atom::value);
  }

  bool remind(std::chrono::milliseconds delay, auto message) noexcept {
    return if_memory_allows([&] { delayed_send(this, delay, message); });
  }

  const std::shared_ptr<ComputeDevice> device_;
  std::set<caf::actor_addr> models_;
};

std::shared_ptr<ComputeDevice> spawn_device(caf::actor_system& system,
                                            FunctionRef<std::shared_ptr<ComputeDevice>()> create) {
  std::shared_ptr<ComputeDevice> device;
  const ActorName actor = spawn_supervisor<DeviceActor>(system, create, device);
  device->actor = actor;
  return device;
}

void stop_device(const ComputeDevice& device) noexcept { ask_to_exit(device.actor); }

RuntimeCounters ComputeDevice::counters() {
  RuntimeCounters counters = own_counters();
  counters.shared_products = shared.products;
  counters.shared_rows = shared.rows;
  // In this order, so that no request counts as ended that does not count as made.
  counters.requests_succeeded = requests.succeeded;
  counters.requests_failed = requests.failed;
  counters.requests_in_flight =
      requests.made - counters.requests_succeeded - counters.requests_failed;
  return counters;
}

void ComputeDevice::note_activity() noexcept {
  if (ComputeDevice& cpu = host(); &cpu != this) cpu.note_activity();
  if (activity_.exchange(Activity::busy) != Activity::asleep) return;
  if (!try_send(actor, caf::tick_atom::value)) activity_ = Activity::asleep;
}

void ComputeDevice::supervise(ActorName model) const {
  caf::anon_send(actor_of(actor), caf::add_atom::value, actor_of(model));
}

void ComputeDevice::report_loss(const std::shared_ptr<const Error>& why) noexcept {
  if (!is_lost_.exchange(true)) is_lost_ = try_send(actor, why);
}

}  // namespace troupe::actors
