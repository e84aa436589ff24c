#pragma once

#include <array>

#include "actors/devices/gpu_device.hpp"
#include "actors/scheduler/spin.hpp"
#include "troupe/value.hpp"

namespace troupe::actors {

/// Memory on an accelerator. The last tensor may let go of it while work still uses it: it is freed
/// in the order of the streams, so that the very next node on its stream can have it.
class DeviceBuffer final : public Buffer {
 public:
  /// `stream` is held, or is null for a buffer of no bytes.
  DeviceBuffer(GpuDevice& device, DeviceStream* stream, std::size_t bytes);
  ~DeviceBuffer() override;

  /// Null for memory that is not this device's own: the application's, a recording's or the host's.
  static DeviceBuffer* of(const BufferRef& buffer, const GpuDevice& device);

  /// The work after which the elements may be read. Once a tensor is sent it changes only if that
  /// is a cache, and then to work that follows it.
  WorkPtr ready() const {
    const std::scoped_lock lock(mutex_);
    return ready_;
  }
  void set_ready(WorkPtr work) {
    const std::scoped_lock lock(mutex_);
    ready_.swap(work);
  }
  /// The caller holds the work's stream.
  void add_use(const WorkPtr& work) { uses_[work->stream.number] = work; }

 private:
  const std::shared_ptr<GpuDevice> device_;
  mutable BriefMutex mutex_;
  WorkPtr ready_;
  /// The last on each stream.
  std::array<WorkPtr, DeviceStream::most> uses_;
};

/// The work that writes a tensor on the device. Null for any other value.
WorkPtr writer_of(const Value& value, const GpuDevice& device);

}  // namespace troupe::actors
