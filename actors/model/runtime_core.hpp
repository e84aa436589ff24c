#pragma once

#include <functional>
#include <map>

#include "actors/devices/cpu_device.hpp"
#include "actors/model/model_actor.hpp"
#include "actors/nodes/observing/watchers.hpp"
#include "actors/scheduler/gate.hpp"
#include "actors/scheduler/private_system.hpp"
#include "support/fork.hpp"
#include "troupe/runtime.hpp"

namespace troupe::kernels {
class Accelerator;
}

namespace troupe::actors {

class Dispatcher;
class Inspection;
class Network;
class GpuDevice;

/// Holds a pass of the gate even when it is idle, and so has to be told to leave.
class Resident {
 public:
  virtual void evict() noexcept = 0;

 protected:
  ~Resident() = default;
};

/// What a `Runtime` is a handle to. Models share it, so it can outlast `shut_down`, but from then
/// on its gate admits nobody.
class RuntimeCore : public ProcessBound {
 public:
  struct Gpu {
    std::shared_ptr<GpuDevice> device;
    DeviceSupervisor supervisor;
  };

  RuntimeCore(const RuntimeOptions& options, Drive drive);
  ~RuntimeCore();

  /// A pass of the gate. Throws `shut_down` if there are no more.
  Gate::Pass enter();

  /// Has `shut_down` evict it. Throws `shut_down` if it is too late for that.
  void add_resident(std::weak_ptr<Resident> resident);

  /// Opens it on first use. Null for the CPU. The caller holds a pass of the gate.
  const Gpu* gpu(Device name);

  /// Starts it on first use, for which the caller holds a pass of the gate.
  Network& network();

  Tensor transfer(const Tensor& tensor, Device target);

  /// For a request that starts now. Null if nothing has to watch it. `of_model` may be null. So
  /// may `own`, which sees all of this request as the runtime's observers do.
  std::unique_ptr<Inspection> inspect(std::shared_ptr<const Watchers::Snapshot> of_model,
                                      std::string_view name, Device place,
                                      std::shared_ptr<Observer> own = {}) const;
  /// Tells the CPU's supervisor, and that of `gpu` unless it is null, that a request has ended.
  void note_activity(const Gpu* gpu) const noexcept;

  /// Stops the requests in flight, waits for them, and then stops every thread.
  void shut_down();

  /// For a stepped runtime: runs jobs, supervisors and GPUs until none has anything to do.
  void settle();

  struct {
    std::atomic<std::uint64_t> made = 0;
    std::atomic<std::uint64_t> succeeded = 0;
    std::atomic<std::uint64_t> failed = 0;
  } requests;
  const std::size_t queue_limit;
  Gate gate;
  PrivateSystem control;
  const std::shared_ptr<CpuDevice> device;
  const DeviceSupervisor supervisor;
  Watchers watchers;
  const std::unique_ptr<Dispatcher> dispatcher;
  /// Tests put a simulation here.
  std::function<std::unique_ptr<kernels::Accelerator>(int index)> open_gpu;

 private:
  void evict_residents();

  const Drive drive_;
  std::mutex residents_mutex_;
  std::vector<std::weak_ptr<Resident>> residents_;
  std::mutex gpus_mutex_;
  std::map<int, Gpu> gpus_;
  const NetworkOptions network_options_;
  std::mutex network_mutex_;
  std::unique_ptr<Network> network_;
};

}  // namespace troupe::actors

namespace troupe {

class ModelSource;

struct RuntimeAccess {
  static Runtime make(const RuntimeOptions& options, actors::Drive drive) {
    return {options, drive};
  }
  static const std::shared_ptr<actors::RuntimeCore>& core(const Runtime& runtime);
  static const std::shared_ptr<actors::LoadedModel>& loaded(const Model& model);
  static Model load(const ModelSource& source, const std::shared_ptr<actors::RuntimeCore>& runtime);
  static Model model(std::shared_ptr<actors::LoadedModel> loaded) {
    return Model(std::move(loaded));
  }
};

}  // namespace troupe
