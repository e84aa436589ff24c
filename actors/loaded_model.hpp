#pragma once

#include "actors/plan.hpp"
#include "actors/runtime_core.hpp"
#include "actors/signature.hpp"

namespace troupe::actors {

/// What a `Model` is a handle to. Its requests hold it too, so dropping the handle stops nothing.
class LoadedModel {
 public:
  /// The caller holds a pass of the runtime's gate.
  LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph, const CompileOptions& options);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  const std::shared_ptr<RuntimeCore> runtime;
  const Device device;
  /// Null on the CPU.
  const RuntimeCore::Gpu* const gpu;
  const Graph written;
  const Signature signature;
  const std::shared_ptr<const Plan> plan;
  const std::shared_ptr<FramePool> frames;
  const ModelSupervisor supervisor;

 private:
  LoadedModel(std::shared_ptr<RuntimeCore>&& core, Graph&& graph, const CompileOptions& options,
              ir::Graph compiled);
};

}  // namespace troupe::actors
