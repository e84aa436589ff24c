#pragma once

#include <memory>

#include "actors/devices/compute_device.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "messaging/tensor/buffer_pool.hpp"

namespace troupe::actors {

/// The threads that every node actor runs on, and the memory of the host.
struct CpuDevice final : ComputeDevice {
  CpuDevice(caf::actor_system& system, int slots, const CpuSet& cpus, std::size_t memory_limit,
            Drive drive, bool is_synchronous)
      : threads(system, slots, cpus, drive, is_synchronous),
        memory(std::make_shared<BufferPool>(BufferPool::Options{memory_limit, most_idle_bytes})) {}

  static constexpr std::size_t most_idle_bytes = std::size_t{1} << 30;

  void trim() noexcept override { memory->trim(); }

  ThreadPool threads;
  std::shared_ptr<BufferPool> memory;
};

}  // namespace troupe::actors
