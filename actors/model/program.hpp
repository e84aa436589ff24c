#pragma once

#include "actors/model/model_actor.hpp"
#include "actors/model/runtime_core.hpp"
#include "actors/model/signature.hpp"
#include "actors/nodes/plan.hpp"
#include "graph/passes/passes.hpp"

namespace troupe::actors {

// The caller of each of these holds a pass of the runtime's gate.

/// Computes constants on the threads of the device's host.
ir::Evaluator evaluator_on(RuntimeCore& core, Device device = {});

/// Runs the passes that do not depend on the device.
void optimize_on(RuntimeCore& core, ir::Graph& graph, ir::Hoisting hoisting, Device device = {});
/// The graph after every pass that the options ask for.
ir::Graph lower(const ir::Graph& written, RuntimeCore& core, const CompileOptions& options);

std::shared_ptr<const Plan> plan_for(ir::Graph lowered, RuntimeCore& core,
                                     const CompileOptions& options, bool keeps_constants = false,
                                     Deployment* deployment = nullptr);

/// One compilation of a model's graph, with its frames and their supervisor.
class Program {
 public:
  Program(std::shared_ptr<RuntimeCore> core, ir::Graph lowered, const CompileOptions& options,
          bool keeps_constants, Deployment* deployment = nullptr);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  const std::shared_ptr<RuntimeCore> runtime;
  ComputeDevice& device;
  Signature signature;
  const std::shared_ptr<const Plan> plan;
  const std::shared_ptr<FramePool> frames;
  const ModelSupervisor supervisor;
};

}  // namespace troupe::actors
