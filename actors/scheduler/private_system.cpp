#include "actors/scheduler/private_system.hpp"

#include <pthread.h>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/test_actor_clock.hpp>
#include <caf/detail/thread_safe_actor_clock.hpp>
#include <caf/execution_unit.hpp>
#include <caf/logger.hpp>
#include <caf/resumable.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <condition_variable>
#include <deque>
#include <future>
#include <optional>

namespace troupe::actors {

/// Takes the place of CAF's scheduler, whose threads poll when idle and are slow to wake.
class Coordinator final : public caf::scheduler::abstract_coordinator, caf::execution_unit {
 public:
  Coordinator(caf::actor_system& system, Drive drive)
      : abstract_coordinator(system), execution_unit(&system), drive_(drive) {
    if (drive_ == Drive::stepped) return;
    timer_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "troupe-timer");
      real_clock_.run_dispatch_loop();
    });
  }
  ~Coordinator() override { stop_timer(); }

  using abstract_coordinator::system;

  caf::actor_clock& clock() noexcept override {
    return drive_ == Drive::stepped ? static_cast<caf::actor_clock&>(manual_clock) : real_clock_;
  }

  void enqueue(caf::resumable* actor) override {
    const std::scoped_lock lock(mutex_);
    ready_.push_back(actor);
    changed_.notify_one();
  }

  void exec_later(caf::resumable* actor) override { enqueue(actor); }

  /// The base class would also start an actor that prints.
  void start() override {}

  void stop() override {
    drain();
    clock().cancel_all();
    stop_timer();
    drain();
  }

  void run_until_released() {
    for (std::unique_lock lock(mutex_); !released_;) {
      changed_.wait(lock,
                    [&] { return released_ || (drive_ == Drive::threads && !ready_.empty()); });
      lock.unlock();
      drain();
      lock.lock();
    }
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    released_ = true;
    changed_.notify_one();
  }

  bool resume_one() {
    std::unique_lock lock(mutex_);
    if (ready_.empty()) return false;
    caf::resumable* const actor = ready_.front();
    ready_.pop_front();
    lock.unlock();
    constexpr std::size_t messages_per_turn = 64;
    if (actor->resume(this, messages_per_turn) == caf::resumable::resume_later) {
      enqueue(actor);
    } else {
      intrusive_ptr_release(actor);
    }
    return true;
  }

  caf::detail::test_actor_clock manual_clock;

 private:
  void stop_timer() {
    if (!timer_.joinable()) return;
    real_clock_.cancel_dispatch_loop();
    timer_.join();
  }

  void drain() {
    while (resume_one()) {
    }
  }

  const Drive drive_;
  caf::detail::thread_safe_actor_clock real_clock_;
  std::thread timer_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<caf::resumable*> ready_;
  bool released_ = false;
};

PrivateSystem::PrivateSystem(Drive drive,
                             const std::function<void(caf::actor_system_config&)>& configure) {
  std::promise<Coordinator*> promise;
  std::future<Coordinator*> started = promise.get_future();
  thread_ = std::thread([drive, &configure, promise = std::move(promise)]() mutable {
    pthread_setname_np(pthread_self(), "troupe-control");
    Coordinator* coordinator = nullptr;
    caf::actor_system_config config;
    std::optional<caf::actor_system> system;
    try {
      config.module_factories.emplace_back([&](caf::actor_system& owner) {
        // If a module throws, the thread's logger would outlive the system that it refers to.
        caf::logger::set_current_actor_system(nullptr);
        return coordinator = new Coordinator(owner, drive);
      });
      if (configure) configure(config);
      system.emplace(config).await_actors_before_shutdown(false);
    } catch (...) {
      promise.set_exception(std::current_exception());
      return;
    }
    promise.set_value(coordinator);
    coordinator->run_until_released();
  });
  try {
    coordinator_ = started.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

caf::actor_system& PrivateSystem::system() const { return coordinator_->system(); }

std::chrono::steady_clock::time_point PrivateSystem::now() const {
  return coordinator_->clock().now();
}

void PrivateSystem::stop() {
  if (!thread_.joinable()) return;
  coordinator_->release();
  thread_.join();
}

bool PrivateSystem::step() { return coordinator_->resume_one(); }

void PrivateSystem::advance(std::chrono::nanoseconds time) {
  coordinator_->manual_clock.advance_time(time);
}

}  // namespace troupe::actors
