#include "actors/scheduler/stall_watch.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <fstream>

#include "actors/scheduler/execution_unit.hpp"
#include "actors/scheduler/thread_pool.hpp"

namespace troupe::actors {
namespace {

/// Whether the system says that a thread wants a core. On a busy machine it may have had none.
bool is_runnable(pid_t thread) noexcept try {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/self/task/{}/stat", thread)), status);
  const std::size_t end_of_name = status.rfind(')');
  return end_of_name != std::string::npos && status.compare(end_of_name, 3, ") R") == 0;
} catch (const std::exception&) {
  return false;
}

}  // namespace

void StallWatch::add(ExecutionUnit& unit) {
  static thread_local const pid_t thread = gettid();
  clockid_t cpu_clock{};
  pthread_getcpuclockid(pthread_self(), &cpu_clock);
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { watch(); });
  watched_.push_back({&unit, cpu_clock, thread});
  if (is_asleep_) changed_.notify_one();
  is_asleep_ = false;
}

void StallWatch::remove(const ExecutionUnit& unit) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [&](const Watched& watched) { return watched.unit == &unit; });
}

void StallWatch::watch() {
  pthread_setname_np(pthread_self(), "troupe-stalls");
  std::unique_lock lock(mutex_);
  std::chrono::steady_clock::time_point last_found;
  for (std::chrono::nanoseconds interval = period;
       !changed_.wait_for(lock, interval, [&] { return stopping_; });) {
    const auto now = std::chrono::steady_clock::now();
    for (Watched& watched : watched_) {
      if (!has_slept(watched, interval)) continue;
      watched.unit->pool().take_slot(*watched.unit, watched.visit);
      last_found = now;
    }
    interval = now - last_found < period ? short_period : period;
    is_asleep_ = watched_.empty();
    changed_.wait(lock, [&] { return !is_asleep_ || stopping_; });
  }
}

bool StallWatch::has_slept(Watched& watched, std::chrono::nanoseconds interval) {
  const std::uint64_t visit = watched.unit->visit();
  timespec used{};
  if (visit == 0 || clock_gettime(watched.cpu_clock, &used) != 0) return false;
  const auto cpu_time = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  const bool was_idle = visit == watched.visit && cpu_time - watched.cpu_time < interval / 10;
  watched.visit = visit;
  watched.cpu_time = cpu_time;
  return was_idle && !is_runnable(watched.thread);
}

void StallWatch::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace troupe::actors
