#include "actors/model/runtime_core.hpp"

#include <algorithm>

#include "actors/devices/device_actor.hpp"
#include "actors/devices/waiting.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "kernels/cpu/onednn/statics.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/resident.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

RuntimeCore::RuntimeCore(RuntimeOptions given, Drive drive, Assembly parts)
    : options(std::move(given)),
      assembly(parts),
      control(drive),
      open_gpu(open_cuda),
      drive_(drive) {
  require(options.queue_limit > 0, "queue_limit must be at least 1");
  caf::actor_system& system = control.system();
  for (const CpuDevice::Options& share : CpuDevice::divide_machine(options, drive)) {
    const auto create = [&] {
      return std::make_shared<CpuDevice>(static_cast<int>(cpus_.size()), system, share);
    };
    cpus_.push_back(std::static_pointer_cast<CpuDevice>(spawn_device(system, create)));
  }
  kernels::cpu::onednn::construct_caches();
  kernels::cpu::onednn::share_instruction_limit();
}

Gate::Pass RuntimeCore::enter() {
  require_own_process();
  return gate().enter();
}

std::shared_ptr<ComputeDevice> RuntimeCore::device(Device name) {
  if (name.kind == Device::Kind::cpu) {
    if (name.index >= 0 && name.index < std::ssize(cpus_)) return cpus_[name.index];
    fail(ErrorCode::no_device,
         "there is no cpu device number {}: the runtime has {}, and RuntimeOptions::cpu_devices "
         "adds more",
         name.index, cpus_.size());
  }
  if (name.kind != Device::Kind::cuda || name.index < 0) {
    fail(ErrorCode::no_device, "there is no cuda device number {}", name.index);
  }
  const std::scoped_lock lock(gpus_mutex_);
  const auto known = std::ranges::find(gpus_, name, &ComputeDevice::name);
  if (known != gpus_.end()) return *known;
  const Gate::Pass pass = enter();
  gpus_.reserve(gpus_.size() + 1);
  return gpus_.emplace_back(spawn_device(control.system(), [&] {
    return std::make_shared<GpuDevice>(name, open_gpu(name.index), cpu(), drive_);
  }));
}

void RuntimeCore::for_each_device(FunctionRef<void(ComputeDevice&)> visit) const {
  for (const auto& gpu : gpus_) visit(*gpu);
  for (const auto& each : cpus_) visit(*each);
}

Tensor RuntimeCore::transfer(const Tensor& tensor, Device target) {
  if (resident_buffer(tensor) != nullptr) return transfer(fetched(tensor), target);
  if (tensor.device() == target) return tensor;
  if (target.kind != Device::Kind::cpu) require_accelerated(tensor.dtype(), target);
  const Gate::Pass pass = enter();
  const kernels::Context context = cpu().context();
  GpuDevice* const from = device(tensor.device())->as_gpu();
  GpuDevice* const to = device(target)->as_gpu();
  Tensor moved = from != nullptr ? download(tensor, *from, context) : tensor;
  if (to != nullptr) moved = upload(moved, *to, context);
  if (GpuDevice* const used = to != nullptr ? to : from) used->note_activity();
  return moved;
}

RuntimeCounters RuntimeCore::counters() {
  RuntimeCounters all;
  const std::scoped_lock lock(gpus_mutex_);
  for_each_device([&](ComputeDevice& each) {
    const RuntimeCounters own = each.counters();
    all.requests_in_flight += own.requests_in_flight;
    all.requests_succeeded += own.requests_succeeded;
    all.requests_failed += own.requests_failed;
    all.shared_products += own.shared_products;
    all.shared_rows += own.shared_rows;
    all.slow_paths += own.slow_paths;
    if (each.as_gpu() != nullptr) return;
    all.memory_in_use += own.memory_in_use;
    all.memory_idle += own.memory_idle;
    all.peak_memory += own.peak_memory;
    all.memory_limit += own.memory_limit;
  });
  return all;
}

void RuntimeCore::attach(std::weak_ptr<Feature> feature) {
  const std::scoped_lock lock(features_mutex_);
  const Gate::Pass pass = enter();
  std::erase_if(attached_, [](const auto& known) { return known.expired(); });
  attached_.push_back(std::move(feature));
}

Feature& RuntimeCore::add(const std::type_info& type,
                          FunctionRef<std::shared_ptr<Feature>()> make) {
  require_own_process();
  const std::scoped_lock lock(features_mutex_);
  if (Feature* const known = find(type)) return *known;
  // Once it is made, it must be stopped.
  own_features_.reserve(own_features_.size() + 1);
  attached_.reserve(attached_.size() + 1);
  Feature& fresh = *own_features_.emplace_back(make());
  attached_.emplace_back(own_features_.back());
  fresh.older_ = newest_feature_;
  newest_feature_.store(&fresh, std::memory_order_release);
  return fresh;
}

void RuntimeCore::note_stop() {
  for (Feature* each = newest_feature_; each != nullptr; each = each->older_) each->note_stop();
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
  const bool must_wait = place.kind != Device::Kind::cpu && cpu().threads.is_synchronous();
  if (!of_runtime && !of_model && !must_wait) return nullptr;
  return std::make_unique<Inspection>(std::move(of_runtime), std::move(of_model), std::string(name),
                                      place);
}

void RuntimeCore::close() noexcept {
  gate().close();
  const std::scoped_lock lock(gpus_mutex_);
  for_each_device([](ComputeDevice& each) { each.gate.close(); });
}

void RuntimeCore::shut_down() {
  close();
  std::unique_lock lock(features_mutex_);
  const auto features = std::exchange(attached_, {});
  lock.unlock();
  const auto tell_features = [&](void (Feature::*step)()) {
    for (const auto& known : features) {
      if (const auto feature = known.lock()) (*feature.*step)();
    }
  };

  tell_features(&Feature::evict);
  if (drive_ == Drive::stepped) settle();
  for_each_device([](ComputeDevice& each) { each.gate.emptied.wait(); });
  tell_features(&Feature::stop);
  watchers.clear();
  for_each_device([](const ComputeDevice& each) { stop_device(each); });
  control.stop();
}

void RuntimeCore::settle() {
  for (bool has_moved = true; has_moved;) {
    has_moved = control.step();
    for (const auto& each : cpus_) has_moved = has_moved || each->threads.step();
    for (const auto& gpu : gpus_) has_moved = has_moved || gpu->as_gpu()->poller().poll();
  }
}

}  // namespace troupe::actors
