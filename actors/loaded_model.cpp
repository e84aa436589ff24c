#include "actors/loaded_model.hpp"

#include "actors/frame.hpp"
#include "graph/builder.hpp"
#include "graph/passes/passes.hpp"
#include "kernels/cpu/kernel.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {
namespace {

std::shared_ptr<const Plan> make_plan(const ir::Graph& written, CpuDevice& device,
                                      const CompileOptions& options) {
  if (options.device != Device{}) {
    fail(ErrorCode::unsupported, "there is no device {}; this runtime has only cpu",
         to_string(options.device));
  }
  ir::refuse_unsupported(written);
  ir::Graph graph = written.copy();
  if (options.optimize) {
    // Folded constants last as long as the model, so they do not come from the device's pool.
    const cpu::Context folding{device.threads, BufferPool::uncached()};
    ir::optimize(graph,
                 [&](const ir::Op& op, const std::vector<Tensor>& inputs, std::size_t outputs) {
                   return cpu::evaluate(folding, op, inputs, outputs);
                 });
  }
  return std::make_shared<Plan>(std::move(graph),
                                cpu::Context{device.threads, *device.memory, options.precision});
}

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph,
                         const CompileOptions& options)
    : runtime(std::move(core)),
      device(options.device),
      written(std::move(graph)),
      plan(make_plan(GraphAccess::ir(written), *runtime->device, options)),
      frames(std::make_shared<FramePool>(plan, runtime->device->threads)),
      supervisor(runtime->supervisor, frames) {}

LoadedModel::~LoadedModel() {
  // Once the gate is closed, the device stops its models itself.
  if (const Gate::Pass pass = runtime->gate.enter()) supervisor.stop();
}

}  // namespace troupe::actors
