#include "actors/model/runtime_core.hpp"

#include <algorithm>
#include <cstdlib>

#include "actors/cluster/transport/network.hpp"
#include "actors/devices/waiting.hpp"
#include "actors/imperative/dispatcher.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "kernels/cpu/onednn/statics.hpp"
#include "support/fail.hpp"
#include "support/machine.hpp"

namespace troupe::actors {
namespace {

bool is_synchronous(const RuntimeOptions& options) {
  const char* const set = std::getenv("TROUPE_SYNCHRONOUS");
  const std::string_view value = set != nullptr ? set : "";
  require(value.empty() || value == "0" || value == "1",
          "TROUPE_SYNCHRONOUS is {}, but must be 0 or 1", in_quotes(value));
  return options.synchronous || value == "1";
}

std::size_t queue_limit_of(const RuntimeOptions& options) {
  require(options.queue_limit > 0, "queue_limit must be at least 1");
  return options.queue_limit;
}

int slots_for(const RuntimeOptions& options) {
  constexpr int most = 1024;
  require(options.threads >= 0 && options.threads <= most,
          "threads is {}, but must be from 1 to {}, or 0 for the default", options.threads, most);
  if (is_synchronous(options)) return 1;
  if (options.threads > 0) return options.threads;
  return std::min(options.cpus.empty() ? usable_cpus() : CpuSet(options.cpus).count(), most);
}

}  // namespace

RuntimeCore::RuntimeCore(const RuntimeOptions& options, Drive drive)
    : queue_limit(queue_limit_of(options)),
      control(drive),
      device(std::make_shared<CpuDevice>(
          control.system(), slots_for(options),
          options.cpus.empty() ? CpuSet() : CpuSet(options.cpus),
          options.memory_limit > 0 ? options.memory_limit : usable_memory(), drive,
          is_synchronous(options))),
      supervisor(control.system(), device),
      dispatcher(std::make_unique<Dispatcher>(*this)),
      open_gpu(open_cuda),
      drive_(drive),
      network_options_(options.network) {
  kernels::cpu::onednn::construct_caches();
  kernels::cpu::onednn::share_instruction_limit();
}

RuntimeCore::~RuntimeCore() = default;

Gate::Pass RuntimeCore::enter() {
  require_own_process();
  Gate::Pass pass = gate.enter();
  if (!pass) fail(ErrorCode::shut_down, "the runtime has shut down");
  return pass;
}

void RuntimeCore::add_resident(std::weak_ptr<Resident> resident) {
  const std::scoped_lock lock(residents_mutex_);
  const Gate::Pass pass = enter();
  std::erase_if(residents_, [](const auto& known) { return known.expired(); });
  residents_.push_back(std::move(resident));
}

void RuntimeCore::evict_residents() {
  std::unique_lock lock(residents_mutex_);
  const auto residents = std::exchange(residents_, {});
  lock.unlock();
  for (const auto& known : residents) {
    if (const auto resident = known.lock()) resident->evict();
  }
}

const RuntimeCore::Gpu* RuntimeCore::gpu(Device name) {
  if (name == Device()) return nullptr;
  if (name.kind != Device::Kind::cuda || name.index < 0) {
    fail(ErrorCode::no_device, "there is no {} device number {}",
         name.kind == Device::Kind::cpu ? "cpu" : "cuda", name.index);
  }
  const std::scoped_lock lock(gpus_mutex_);
  if (!gpus_.contains(name.index)) {
    const auto opened = std::make_shared<GpuDevice>(name, open_gpu(name.index), drive_);
    gpus_.emplace(name.index, Gpu{opened, {control.system(), opened}});
  }
  return &gpus_.at(name.index);
}

Network& RuntimeCore::network() {
  const std::scoped_lock lock(network_mutex_);
  if (!network_) {
    // Shutting down has to know of it before it waits for the gate to empty.
    const Gate::Pass pass = enter();
    network_ = std::make_unique<Network>(network_options_, *device->memory);
    device->threads.give_way();
  }
  return *network_;
}

Tensor RuntimeCore::transfer(const Tensor& tensor, Device target) {
  if (tensor.device() == target) return tensor;
  if (target != Device()) require_accelerated(tensor.dtype(), target);
  const Gate::Pass pass = enter();
  const kernels::Context context{device->threads, *device->memory};
  const Gpu* const from = gpu(tensor.device());
  const Gpu* const to = gpu(target);
  Tensor moved = from != nullptr ? download(tensor, *from->device, context) : tensor;
  if (to != nullptr) moved = upload(moved, *to->device, context);
  note_activity(to != nullptr ? to : from);
  return moved;
}

std::unique_ptr<Inspection> RuntimeCore::inspect(std::shared_ptr<const Watchers::Snapshot> of_model,
                                                 std::string_view name, Device place,
                                                 std::shared_ptr<Observer> own) const {
  auto of_runtime = watchers.snapshot();
  if (own) {
    auto both =
        std::make_shared<Watchers::Snapshot>(of_runtime ? *of_runtime : Watchers::Snapshot());
    both->observers.push_back({std::move(own), Attachment::Scope::everything});
    of_runtime = std::move(both);
  }
  // A node that is watched waits for its work on an accelerator, as a synchronous one must.
  if (!of_runtime && !of_model && !(device->threads.is_synchronous() && place != Device())) {
    return nullptr;
  }
  return std::make_unique<Inspection>(std::move(of_runtime), std::move(of_model), std::string(name),
                                      place);
}

void RuntimeCore::note_activity(const Gpu* gpu) const noexcept {
  supervisor.note_activity();
  if (gpu != nullptr) gpu->supervisor.note_activity();
}

void RuntimeCore::shut_down() {
  gate.close();
  evict_residents();
  std::unique_lock lock(network_mutex_);
  Network* const connections = network_.get();
  lock.unlock();
  if (connections != nullptr) connections->evict();
  if (device->threads.is_stepped()) settle();
  gate.wait_until_empty();
  if (connections != nullptr) connections->stop();
  dispatcher->stop();
  watchers.clear();
  for (const auto& [index, gpu] : gpus_) {
    gpu.device->poller().stop();
    gpu.supervisor.stop();
  }
  device->threads.stop();
  supervisor.stop();
  control.stop();
}

void RuntimeCore::settle() {
  const auto poll = [](const auto& entry) { return entry.second.device->poller().poll(); };
  while (control.step() || device->threads.step() || std::ranges::any_of(gpus_, poll)) {
  }
}

}  // namespace troupe::actors
