#pragma once

#include <memory>
#include <vector>

#include "actors/devices/compute_device.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "messaging/tensor/buffer_pool.hpp"

namespace troupe::actors {

/// A pool of threads on some cores, and a pool of the host's memory.
class CpuDevice final : public ComputeDevice {
 public:
  struct Options {
    ThreadPool::Options threads;
    std::size_t memory_limit;
  };

  /// Shares out the machine between cpu:0, cpu:1 and so on. Throws for bad options.
  static std::vector<Options> divide_machine(const RuntimeOptions& options, Drive drive);

  CpuDevice(int index, caf::actor_system& system, const Options& options);

  CpuDevice& host() override { return *this; }
  kernels::Context context(Precision precision = Precision::f32) {
    return {threads, *memory, precision};
  }

  ThreadPool threads;
  const std::shared_ptr<BufferPool> memory;

 private:
  RuntimeCounters own_counters() override;
  void trim() noexcept override { memory->trim(); }
  void stop() noexcept override { threads.stop(); }
};

}  // namespace troupe::actors
