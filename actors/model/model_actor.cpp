#include "actors/model/model_actor.hpp"

#include <caf/actor_registry.hpp>
#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <map>
#include <set>

#include "actors/devices/compute_device.hpp"
#include "actors/model/request.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/scheduler/alarms.hpp"

namespace troupe::actors {
namespace {

/// Orders deadlines, and tells apart requests that share one.
using DeadlineKey = std::pair<TimePoint, const Request*>;

struct Expire {
  DeadlineKey key;
  std::weak_ptr<Request> request;
};
struct Forget {
  DeadlineKey key;
};
struct RingAt {
  TimePoint time;
};

}  // namespace
}  // namespace troupe::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::Expire)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::Forget)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::RingAt)

namespace troupe::actors {
namespace {

/// CAF's default handlers print, which a library must not.
class QuietActor : public caf::event_based_actor {
 public:
  explicit QuietActor(caf::actor_config& config) : event_based_actor(config) {
    set_default_handler(caf::drop);
    set_exception_handler(
        [](std::exception_ptr& /*exception*/) { return make_error(caf::sec::runtime_error); });
  }
};

class DeviceActor final : public QuietActor {
 public:
  DeviceActor(caf::actor_config& config, std::shared_ptr<ComputeDevice> device)
      : QuietActor(config), device_(std::move(device)) {}

  caf::behavior make_behavior() override {
    set_down_handler([this](const caf::down_msg& down) { models_.erase(down.source); });
    return {
        [this](caf::add_atom /*adopt*/, const caf::actor& model) {
          monitor(model);
          models_.insert(model.address());
        },
        [this](caf::tick_atom /*look*/) { look_for_activity(); },
    };
  }

  void on_exit() override {
    for (const caf::actor_addr& model : models_) send_exit(model, caf::exit_reason::user_shutdown);
    device_->trim();
  }

 private:
  /// The timer runs only while requests do, so an idle runtime never wakes.
  void look_for_activity() {
    auto quiet = ComputeDevice::Activity::quiet;
    if (device_->activity.compare_exchange_strong(quiet, ComputeDevice::Activity::asleep)) {
      device_->trim();
    } else {
      device_->activity = ComputeDevice::Activity::quiet;
      delayed_send(this, DeviceSupervisor::idle_time, caf::tick_atom::value);
    }
  }

  std::shared_ptr<ComputeDevice> device_;
  std::set<caf::actor_addr> models_;
};

class ModelActor final : public QuietActor {
 public:
  ModelActor(caf::actor_config& config, std::shared_ptr<FramePool> frames)
      : QuietActor(config), frames_(std::move(frames)) {}

  caf::behavior make_behavior() override {
    return {
        [this](const Expire& order) {
          deadlines_.insert_or_assign(order.key, order.request);
          set_alarm();
        },
        [this](const Forget& forget) { deadlines_.erase(forget.key); },
        [this](caf::tick_atom /*alarm*/) { expire(); },
    };
  }

  void on_exit() override { std::exchange(frames_, nullptr)->clear(); }

 private:
  void expire() {
    const TimePoint now = clock().now();
    alarms_.forget_until(now);
    while (!deadlines_.empty() && deadlines_.begin()->first.first <= now) {
      if (const auto request = deadlines_.extract(deadlines_.begin()).mapped().lock()) {
        request->stop(ErrorCode::deadline_exceeded);
      }
    }
    set_alarm();
  }

  void set_alarm() {
    if (deadlines_.empty()) return;
    const TimePoint earliest = deadlines_.begin()->first.first;
    alarms_.ensure(earliest, [&] { scheduled_send(this, earliest, caf::tick_atom::value); });
  }

  std::shared_ptr<FramePool> frames_;
  std::map<DeadlineKey, std::weak_ptr<Request>> deadlines_;
  Alarms alarms_;
};

class AlarmActor final : public QuietActor {
 public:
  AlarmActor(caf::actor_config& config, std::function<void()> ring)
      : QuietActor(config), ring_(std::move(ring)) {}

  caf::behavior make_behavior() override {
    return {
        [this](const RingAt& alarm) { scheduled_send(this, alarm.time, caf::tick_atom::value); },
        [this](caf::tick_atom /*alarm*/) { ring_(); },
    };
  }

 private:
  std::function<void()> ring_;
};

/// The registry holds the actor until it exits.
template <class Actor, class State>
caf::actor_id spawn_registered(caf::actor_system& system, State state) {
  // Not `system.spawn`, which would take over the calling thread's logger as the system's
  // constructor does.
  caf::actor_config config(system.dummy_execution_unit());
  const auto actor = caf::make_actor<Actor, caf::actor>(system.next_actor_id(), system.node(),
                                                        &system, config, std::move(state));
  caf::actor_cast<Actor*>(actor)->launch(config.host, /*lazy=*/false, /*hide=*/true);
  system.registry().put(actor.id(), actor);
  return actor.id();
}

template <class... Content>
void send_to(caf::actor_system& system, caf::actor_id id, Content&&... content) {
  caf::anon_send(system.registry().get<caf::actor>(id), std::forward<Content>(content)...);
}

/// For a message that only frees memory sooner. If there is no memory to send it, it is dropped.
template <class Content>
bool try_send_to(caf::actor_system& system, caf::actor_id id, Content&& content) noexcept try {
  send_to(system, id, std::forward<Content>(content));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void stop_actor(caf::actor_system& system, caf::actor_id id) noexcept {
  try_send_to(system, id, caf::exit_msg{nullptr, caf::exit_reason::user_shutdown});
}

}  // namespace

DeviceSupervisor::DeviceSupervisor(caf::actor_system& system,
                                   std::shared_ptr<ComputeDevice> device)
    : system_(system),
      device_(std::move(device)),
      id_(spawn_registered<DeviceActor>(system, device_)) {}

void DeviceSupervisor::note_activity() const noexcept {
  using enum ComputeDevice::Activity;
  if (device_->activity.exchange(busy) != asleep) return;
  if (!try_send_to(system_, id_, caf::tick_atom::value)) device_->activity = asleep;
}

void DeviceSupervisor::stop() const noexcept { stop_actor(system_, id_); }

ModelSupervisor::ModelSupervisor(const DeviceSupervisor& device, std::shared_ptr<FramePool> frames)
    : system_(device.system_), id_(spawn_registered<ModelActor>(system_, std::move(frames))) {
  send_to(system_, device.id_, caf::add_atom::value, system_.registry().get<caf::actor>(id_));
}

void ModelSupervisor::watch(const std::shared_ptr<Request>& request, TimePoint deadline) const {
  send_to(system_, id_, Expire{{deadline, request.get()}, request});
}

void ModelSupervisor::forget(const Request& request, TimePoint deadline) const noexcept {
  try_send_to(system_, id_, Forget{{deadline, &request}});
}

void ModelSupervisor::stop() const noexcept { stop_actor(system_, id_); }

AlarmClock::AlarmClock(caf::actor_system& system, std::function<void()> ring)
    : system_(system), id_(spawn_registered<AlarmActor>(system, std::move(ring))) {}

void AlarmClock::set(TimePoint time) const { send_to(system_, id_, RingAt{time}); }

void AlarmClock::stop() const noexcept { stop_actor(system_, id_); }

}  // namespace troupe::actors
