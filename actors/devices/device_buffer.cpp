#include "actors/devices/device_buffer.hpp"

#include "kernels/cache.hpp"

namespace troupe::actors {

DeviceBuffer::DeviceBuffer(GpuDevice& device, DeviceStream* stream, std::size_t bytes)
    : Buffer(stream != nullptr ? stream->queue->allocate(bytes) : nullptr, bytes, Ownership::owned,
             device.name),
      device_(device.shared_from_this()) {
  device.count_bytes(static_cast<std::ptrdiff_t>(bytes));
}

DeviceBuffer::~DeviceBuffer() {
  if (size() == 0) return;
  device_->count_bytes(-static_cast<std::ptrdiff_t>(size()));
  DeviceStream* stream = ready_ ? &ready_->stream : nullptr;
  int busy_streams = 0;
  for (const WorkPtr& use : uses_) {
    if (!use || use->is_done()) continue;
    stream = &use->stream;
    ++busy_streams;
  }
  if (stream != nullptr && busy_streams <= 1) {
    stream->queue->free(data());
    return;
  }
  try {
    for (const WorkPtr& use : uses_) {
      if (use) use->precede(device_->janitor());
    }
  } catch (...) {
    return;  // The device is lost, and its memory with it.
  }
  device_->janitor().free(data());
}

DeviceBuffer* DeviceBuffer::of(const BufferRef& buffer, const GpuDevice& device) {
  auto* const own = dynamic_cast<DeviceBuffer*>(buffer.get());
  return own != nullptr && own->device_.get() == &device ? own : nullptr;
}

WorkPtr writer_of(const Value& value, const GpuDevice& device) {
  if (!value.is_tensor()) return nullptr;
  const DeviceBuffer* const buffer = DeviceBuffer::of(kernels::owner_of(value.tensor()), device);
  return buffer != nullptr ? buffer->ready() : nullptr;
}

}  // namespace troupe::actors
