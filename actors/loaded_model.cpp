#include "actors/loaded_model.hpp"

#include "actors/frame.hpp"
#include "graph/builder.hpp"
#include "graph/passes/passes.hpp"
#include "kernels/cpu/kernel.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {
namespace {

int loop_window(const CompileOptions& options, int threads) {
  constexpr int widest_default = 16;
  require(options.loop_window >= 0 && options.loop_window <= CompileOptions::widest_loop_window,
          "loop_window is {}, but must be from 1 to {}, or 0 for the default", options.loop_window,
          CompileOptions::widest_loop_window);
  if (options.loop_window > 0) return options.loop_window;
  return threads == 1 ? 1 : std::min(2 * threads, widest_default);
}

ir::Graph compile(const ir::Graph& written, CpuDevice& device, const CompileOptions& options) {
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
  return graph;
}

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore> core, Graph graph,
                         const CompileOptions& options)
    : LoadedModel(std::move(core), std::move(graph), options,
                  compile(GraphAccess::ir(graph), *core->device, options)) {}

LoadedModel::LoadedModel(std::shared_ptr<RuntimeCore>&& core, Graph&& graph,
                         const CompileOptions& options, ir::Graph compiled)
    : runtime(std::move(core)),
      device(options.device),
      written(std::move(graph)),
      signature(compiled),
      plan(std::make_shared<Plan>(
          make_plan(std::move(compiled),
                    {runtime->device->threads, *runtime->device->memory, options.precision},
                    loop_window(options, runtime->device->threads.count())))),
      frames(std::make_shared<FramePool>(plan, runtime->device->threads)),
      supervisor(runtime->supervisor, frames) {}

LoadedModel::~LoadedModel() {
  // Once the gate is closed, the device stops its models itself.
  if (const Gate::Pass pass = runtime->gate.enter()) supervisor.stop();
}

}  // namespace troupe::actors
