#include "actors/devices/offload_device.hpp"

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

OffloadDevice::OffloadDevice(Device name, std::unique_ptr<kernels::Accelerator> accelerator,
                             Drive drive)
    : name_(name),
      accelerator_(std::move(accelerator)),
      janitor_(accelerator_->make_queue()),
      pinned_(*accelerator_),
      watcher_(drive) {}

Lane& OffloadDevice::choose_lane(std::span<const WorkPtr> causes) {
  const auto take = [](Lane& lane) -> Lane& { return ++lane.unfinished, lane; };
  for (const WorkPtr& cause : causes) {
    std::uint64_t end = cause->number;
    if (cause->lane.open_end.compare_exchange_strong(end, 0)) return take(cause->lane);
  }
  const std::scoped_lock lock(mutex_);
  const auto idle = std::ranges::find(lanes_, 0, [](Lane& lane) { return lane.unfinished.load(); });
  if (idle != lanes_.end()) return take(*idle);
  if (lanes_.size() == Lane::most) return take(lanes_[next_to_share_++ % Lane::most]);
  return take(lanes_.emplace_back(lanes_.size(), accelerator_->make_queue()));
}

void OffloadDevice::trim() noexcept {
  // Either may wait for the device, which the control thread must not do for long.
  if (!watcher_.is_idle()) return;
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
