#pragma once

#include <deque>
#include <span>

#include "actors/devices/compute_device.hpp"
#include "actors/devices/pinned_pool.hpp"
#include "actors/devices/poller.hpp"

namespace troupe::actors {

/// An accelerator with its streams and its memory. Node actors run on the CPU's threads, and only
/// add commands to the streams. Tensors keep it alive, so they may outlast their runtime.
class GpuDevice final : public ComputeDevice, public std::enable_shared_from_this<GpuDevice> {
 public:
  GpuDevice(Device called, std::unique_ptr<kernels::Accelerator> accelerator, CpuDevice& host,
            Drive drive);

  CpuDevice& host() override { return host_; }
  GpuDevice* as_gpu() override { return this; }

  kernels::Accelerator& accelerator() const { return *accelerator_; }
  PinnedPool& pinned() { return pinned_; }
  Poller& poller() { return poller_; }
  /// Frees memory that is in use on several streams, so that none has to wait for the others.
  kernels::Queue& janitor() const { return *janitor_; }

  /// The stream for work that follows `causes`: that of one of them if nothing else has followed it
  /// there, or else an idle one. A chain thus stays on a stream, and branches and requests part.
  DeviceStream& choose_stream(std::span<const WorkPtr> causes);

  /// For a buffer that is made, or with a negative size for one that is freed.
  void count_bytes(std::ptrdiff_t bytes) noexcept;

  /// Logs it and counts it.
  void note_slow_path(std::string_view reason);

  /// What the arenas of recordings hold.
  std::atomic<std::size_t> recorded_bytes = 0;

 private:
  RuntimeCounters own_counters() override;
  void trim() noexcept override;
  void stop() noexcept override { poller_.stop(); }

  CpuDevice& host_;
  std::atomic<std::size_t> bytes_in_use_ = 0;
  std::atomic<std::size_t> most_bytes_in_use_ = 0;
  std::atomic<std::uint64_t> slow_paths_ = 0;
  const std::unique_ptr<kernels::Accelerator> accelerator_;
  const std::unique_ptr<kernels::Queue> janitor_;
  PinnedPool pinned_;
  std::mutex mutex_;
  std::deque<DeviceStream> streams_;
  std::size_t next_to_share_ = 0;
  Poller poller_;
};

/// Opens a GPU through the CUDA plugin. Throws `no_device`.
std::unique_ptr<kernels::Accelerator> open_cuda(int index);
/// Null if that plugin cannot be loaded.
const kernels::KernelRegistry* cuda_kernels();

}  // namespace troupe::actors
