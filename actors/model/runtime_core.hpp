#pragma once

#include <functional>
#include <mutex>
#include <typeinfo>

#include "actors/devices/cpu_device.hpp"
#include "actors/model/feature.hpp"
#include "actors/nodes/observing/watchers.hpp"
#include "actors/nodes/plan.hpp"
#include "actors/scheduler/private_system.hpp"
#include "support/fork.hpp"
#include "troupe/runtime.hpp"

namespace troupe::kernels {
class Accelerator;
}

namespace troupe::actors {

class Inspection;

/// What a `Runtime` is a handle to. Models share it, so it can outlast `shut_down`, but from then
/// on its gate admits nobody.
class RuntimeCore : public ProcessBound {
 public:
  /// What it is told of the features when it is made.
  struct Assembly {
    /// Null for a node that only runs a kernel.
    ActorFactory (*actor_for)(const ir::Node& node);
    /// Compiles a model whose options name workers.
    Model (*deploy)(const std::shared_ptr<RuntimeCore>& runtime, Graph graph,
                    CompileOptions options);
  };

  RuntimeCore(RuntimeOptions given, Drive drive, Assembly parts);

  /// cpu:0, which also hosts the GPUs and whatever is not placed.
  CpuDevice& cpu() const { return *cpus_.front(); }
  /// That of cpu:0, which lasts as long as the runtime.
  Gate& gate() const { return cpu().gate; }
  /// A pass of the gate. Throws `shut_down` if there are no more.
  Gate::Pass enter();

  /// Opens a GPU on first use. Throws `no_device`.
  std::shared_ptr<ComputeDevice> device(Device name);
  Tensor transfer(const Tensor& tensor, Device target);
  RuntimeCounters counters();

  /// Has it told when the runtime shuts down. Throws `shut_down` if it is too late for that.
  void attach(std::weak_ptr<Feature> feature);
  /// The runtime's own one of this type, which is made from the runtime on first use.
  template <class Kind>
  Kind& feature() {
    Feature* const known = find(typeid(Kind));
    return static_cast<Kind&>(known != nullptr ? *known : add(typeid(Kind), [&] {
      return std::make_shared<Kind>(*this);
    }));
  }
  /// Tells those that a request has been stopped.
  void note_stop();

  /// For a request that starts now. Null if nothing has to watch it. `of_model` may be null. So
  /// may `own`, which sees all of this request as the runtime's observers do.
  std::unique_ptr<Inspection> inspect(std::shared_ptr<const Watchers::Snapshot> of_model,
                                      std::string_view name, Device place,
                                      std::shared_ptr<Observer> own = {}) const;

  /// Stops the requests in flight, and admits no more.
  void close() noexcept;
  /// The same, and then it waits for them and has every device's actor exit.
  void shut_down();

  /// For a stepped runtime: runs jobs, supervisors and GPUs until none has anything to do.
  void settle();

  const RuntimeOptions options;
  const Assembly assembly;
  PrivateSystem control;
  Watchers watchers;
  /// Tests put a simulation here.
  std::function<std::unique_ptr<kernels::Accelerator>(int index)> open_gpu;

 private:
  void for_each_device(FunctionRef<void(ComputeDevice&)> visit) const;
  Feature* find(const std::type_info& type) const {
    Feature* each = newest_feature_.load(std::memory_order_acquire);
    while (each != nullptr && typeid(*each) != type) each = each->older_;
    return each;
  }
  Feature& add(const std::type_info& type, FunctionRef<std::shared_ptr<Feature>()> make);

  const Drive drive_;
  std::vector<std::shared_ptr<CpuDevice>> cpus_;
  /// None is added once the gate is closed.
  std::vector<std::shared_ptr<ComputeDevice>> gpus_;
  std::mutex gpus_mutex_;

  std::mutex features_mutex_;
  std::vector<std::shared_ptr<Feature>> own_features_;
  std::atomic<Feature*> newest_feature_ = nullptr;
  std::vector<std::weak_ptr<Feature>> attached_;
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
