#include "actors/devices/gpu_device.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/plugin.hpp"

namespace troupe::actors {
namespace {

const kernels::AcceleratorPlugin& cuda_plugin() {
  return *static_cast<const kernels::AcceleratorPlugin*>(
      plugin_symbol("libtroupe_cuda.so", "troupe_accelerators"));
}

}  // namespace

GpuDevice::GpuDevice(Device called, std::unique_ptr<kernels::Accelerator> accelerator,
                     CpuDevice& host, Drive drive)
    : ComputeDevice(called),
      host_(host),
      accelerator_(std::move(accelerator)),
      janitor_(accelerator_->make_queue()),
      pinned_(*accelerator_),
      poller_(drive, [this](const Failure& why) { report_loss(why); }) {}

DeviceStream& GpuDevice::choose_stream(std::span<const WorkPtr> causes) {
  const auto take = [](DeviceStream& stream) -> DeviceStream& {
    return ++stream.unfinished, stream;
  };
  for (const WorkPtr& cause : causes) {
    std::uint64_t end = cause->number;
    if (cause->stream.open_end.compare_exchange_strong(end, 0)) return take(cause->stream);
  }
  const std::scoped_lock lock(mutex_);
  const auto idle =
      std::ranges::find(streams_, 0, [](DeviceStream& stream) { return stream.unfinished.load(); });
  if (idle != streams_.end()) return take(*idle);
  if (streams_.size() == DeviceStream::most)
    return take(streams_[next_to_share_++ % DeviceStream::most]);
  return take(streams_.emplace_back(streams_.size(), accelerator_->make_queue()));
}

void GpuDevice::count_bytes(std::ptrdiff_t bytes) noexcept {
  const std::size_t now = bytes_in_use_ += bytes;
  std::size_t most = most_bytes_in_use_;
  while (most < now && !most_bytes_in_use_.compare_exchange_weak(most, now)) {
  }
}

RuntimeCounters GpuDevice::own_counters() {
  return {
      .memory_in_use = bytes_in_use_, .peak_memory = most_bytes_in_use_, .slow_paths = slow_paths_};
}

void GpuDevice::note_slow_path(std::string_view reason) {
  // Shapes that keep changing could otherwise fill the log.
  constexpr std::uint64_t most_warnings = 100;
  write_log(++slow_paths_ <= most_warnings ? LogLevel::warning : LogLevel::info,
            fmt::format("{} takes a slower way: {}", name, reason));
}

void GpuDevice::trim() noexcept {
  // Either may wait for the device, which the control thread must not do for long.
  if (!poller_.is_idle()) return;
  pinned_.trim();
  accelerator_->trim();
}

const kernels::KernelRegistry* cuda_kernels() try {
  return &cuda_plugin().kernels();
} catch (const Error&) {
  return nullptr;
}

std::unique_ptr<kernels::Accelerator> open_cuda(int index) {
  const kernels::AcceleratorPlugin* plugin = nullptr;
  try {
    plugin = &cuda_plugin();
  } catch (const Error& error) {
    fail(ErrorCode::no_device,
         "cuda:{} needs a Troupe that was built with the CUDA toolkit, and CUDA's libraries: {}",
         index, error.what());
  }
  return plugin->open(index);
}

}  // namespace troupe::actors
