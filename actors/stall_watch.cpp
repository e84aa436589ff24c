#include "actors/stall_watch.hpp"

#include <pthread.h>

#include "actors/thread_pool.hpp"
#include "actors/worker.hpp"

namespace troupe::actors {

void StallWatch::add(Worker& worker) {
  clockid_t cpu_clock{};
  pthread_getcpuclockid(pthread_self(), &cpu_clock);
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { watch(); });
  watched_.push_back({&worker, cpu_clock});
  if (is_asleep_) changed_.notify_one();
  is_asleep_ = false;
}

void StallWatch::remove(const Worker& worker) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [&](const Watched& watched) { return watched.worker == &worker; });
}

void StallWatch::watch() {
  pthread_setname_np(pthread_self(), "troupe-stalls");
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, period, [&] { return stopping_; })) {
    for (Watched& watched : watched_) look_at(watched);
    is_asleep_ = watched_.empty();
    changed_.wait(lock, [&] { return !is_asleep_ || stopping_; });
  }
}

void StallWatch::look_at(Watched& watched) {
  const std::uint64_t visit = watched.worker->visit();
  timespec used{};
  if (visit == 0 || clock_gettime(watched.cpu_clock, &used) != 0) return;
  const auto cpu_time = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  if (visit == watched.visit && cpu_time - watched.cpu_time < period / 10) {
    watched.worker->pool().take_slot(*watched.worker, visit);
  }
  watched.visit = visit;
  watched.cpu_time = cpu_time;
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
