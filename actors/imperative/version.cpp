#include "actors/imperative/version.hpp"

#include "actors/nodes/execution.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// Ends an event, and then deletes itself.
class Announcer final : public Version::Waiter {
 public:
  Announcer(VersionPtr version, Event event)
      : version_(std::move(version)), event_(std::move(event)) {}

  void wake(ExecutionUnit* /*unit*/) noexcept override {
    const std::unique_ptr<Announcer> self(this);
    const Visit visit(nullptr);
    try {
      const auto& failure = version_->failure;
      event_.finish(failure ? std::optional<std::string>(failure->error->what()) : std::nullopt);
    } catch (...) {
      warn_of_exception("ending the event of an array");
    }
  }

 private:
  VersionPtr version_;
  Event event_;
};

class Nobody final : public Version::Waiter {
  void wake(ExecutionUnit* /*unit*/) noexcept override {}
};

constinit Nobody nobody;

}  // namespace

Version::Waiter* Version::published() { return &nobody; }

bool Version::listen(Waiter& waiter) noexcept {
  waiter.next_ = waiters_.load(std::memory_order_acquire);
  while (waiter.next_ != published()) {
    if (waiters_.compare_exchange_weak(waiter.next_, &waiter, std::memory_order_acq_rel))
      return true;
  }
  return false;
}

void Version::wait() {
  if (is_ready()) return;
  const Execution* const inside = Execution::current();
  require(inside == nullptr ||
              !inside->is_within([&](const Execution& outer) { return &outer == writer_; }),
          "an operator cannot wait for an array that it writes");
  const ThreadPool::Blocking slot;
  if (!spin_until([&] { return is_ready(); })) event_for(this).wait();
}

bool Version::publish(VersionPtr version, ExecutionUnit& unit) noexcept {
  Waiter* newest = version->waiters_.exchange(published(), std::memory_order_acq_rel);
  version.reset();
  Waiter* oldest = nullptr;
  while (newest != nullptr) {
    Waiter* const waiter = std::exchange(newest, newest->next_);
    waiter->next_ = std::exchange(oldest, waiter);
  }
  const bool had_waiters = oldest != nullptr;
  // The first goes on from here, and the others queue for whichever thread is free.
  for (ExecutionUnit* room = &unit; oldest != nullptr; room = nullptr) {
    std::exchange(oldest, oldest->next_)->wake(room);
  }
  return had_waiters;
}

Value Version::consume(VersionPtr version) noexcept {
  const VersionPtr given_up = std::move(version);
  return given_up->is_unique() ? std::move(given_up->value) : given_up->value;
}

Event event_for(VersionPtr version) {
  Event event;
  event.record();
  Version& awaited = *version;
  auto* const announcer = new Announcer(std::move(version), event);
  if (!awaited.listen(*announcer)) announcer->wake(nullptr);
  return event;
}

}  // namespace troupe::actors
