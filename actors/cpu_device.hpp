#pragma once

#include <atomic>
#include <memory>

#include "actors/thread_pool.hpp"
#include "messaging/buffer_pool.hpp"

namespace troupe::actors {

/// What a CPU device actor owns. Node actors use it directly, so that no tensor has to pass
/// through the device's mailbox.
struct CpuDevice {
  CpuDevice(caf::actor_system& system, int slots, std::size_t memory_limit, Drive drive)
      : threads(system, slots, drive),
        memory(std::make_shared<BufferPool>(BufferPool::Options{memory_limit, most_idle_bytes})) {}

  static constexpr std::size_t most_idle_bytes = std::size_t{1} << 30;

  enum class Activity : std::uint8_t {
    /// The device actor has no timer running.
    asleep,
    /// No request has ended since it last looked.
    quiet,
    busy,
  };

  ThreadPool threads;
  std::shared_ptr<BufferPool> memory;
  std::atomic<Activity> activity = Activity::asleep;
};

}  // namespace troupe::actors
