#include "actors/runtime_core.hpp"

#include <algorithm>

#include "actors/offload/offload_device.hpp"
#include "messaging/fail.hpp"
#include "messaging/machine.hpp"

namespace troupe::actors {
namespace {

int slots_for(const RuntimeOptions& options) {
  constexpr int most = 1024;
  require(options.threads >= 0 && options.threads <= most,
          "threads is {}, but must be from 1 to {}, or 0 for the default", options.threads, most);
  return options.threads > 0 ? options.threads : std::min(usable_cpus(), most);
}

}  // namespace

RuntimeCore::RuntimeCore(const RuntimeOptions& options, Drive drive)
    : host(drive),
      device(std::make_shared<CpuDevice>(
          host.system(), slots_for(options),
          options.memory_limit > 0 ? options.memory_limit : usable_memory(), drive)),
      supervisor(host.system(), device),
      open_gpu(open_cuda),
      drive_(drive) {}

const RuntimeCore::Gpu* RuntimeCore::gpu(Device name) {
  if (name == Device()) return nullptr;
  if (name.kind != Device::Kind::cuda || name.index < 0) {
    fail(ErrorCode::no_device, "there is no {} device number {}",
         name.kind == Device::Kind::cpu ? "cpu" : "cuda", name.index);
  }
  const std::scoped_lock lock(gpus_mutex_);
  if (!gpus_.contains(name.index)) {
    const auto opened = std::make_shared<OffloadDevice>(name, open_gpu(name.index), drive_);
    gpus_.emplace(name.index, Gpu{opened, {host.system(), opened}});
  }
  return &gpus_.at(name.index);
}

void RuntimeCore::shut_down() {
  gate.close();
  if (device->threads.is_stepped()) settle();
  gate.wait_until_empty();
  for (const auto& [index, gpu] : gpus_) {
    gpu.device->watcher().stop();
    gpu.supervisor.stop();
  }
  device->threads.stop();
  supervisor.stop();
  host.stop();
}

void RuntimeCore::settle() {
  const auto poll = [](const auto& entry) { return entry.second.device->watcher().poll(); };
  while (host.step() || device->threads.step() || std::ranges::any_of(gpus_, poll)) {
  }
}

}  // namespace troupe::actors
