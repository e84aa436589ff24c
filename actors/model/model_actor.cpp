#include "actors/model/model_actor.hpp"

#include <map>

#include "actors/model/request.hpp"
#include "actors/nodes/frame.hpp"
#include "actors/scheduler/alarms.hpp"
#include "actors/scheduler/supervisor.hpp"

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

}  // namespace
}  // namespace troupe::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::Expire)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::Forget)

namespace troupe::actors {
namespace {

class ModelActor final : public Supervisor {
 public:
  ModelActor(caf::actor_config& config, std::shared_ptr<FramePool> frames)
      : Supervisor(config), frames_(std::move(frames)) {}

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

}  // namespace

ModelSupervisor::ModelSupervisor(ComputeDevice& device, std::shared_ptr<FramePool> frames) {
  const Gate::Pass pass = device.gate.enter();
  actor_ = spawn_supervisor<ModelActor>(*device.actor.system, std::move(frames));
  device.supervise(actor_);
}

void ModelSupervisor::watch(const std::shared_ptr<Request>& request, TimePoint deadline) const {
  caf::anon_send(actor_of(actor_), Expire{{deadline, request.get()}, request});
}

void ModelSupervisor::forget(const Request& request, TimePoint deadline) const noexcept {
  try_send(actor_, Forget{{deadline, &request}});
}

void ModelSupervisor::stop() const noexcept { ask_to_exit(actor_); }

}  // namespace troupe::actors
