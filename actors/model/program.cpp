#include "actors/model/program.hpp"

#include "actors/devices/gpu_device.hpp"
#include "actors/nodes/frame.hpp"
#include "graph/offload/offload.hpp"
#include "kernels/cpu/registry.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

int loop_window(const CompileOptions& options, int threads) {
  constexpr int widest_default = 16;
  require(options.loop_window >= 0 && options.loop_window <= CompileOptions::max_loop_window,
          "loop_window is {}, but must be from 1 to {}, or 0 for the default", options.loop_window,
          CompileOptions::max_loop_window);
  if (options.loop_window > 0) return options.loop_window;
  // The host has to run some iterations ahead to keep a GPU busy.
  if (options.device != Device()) return 4;
  return threads == 1 ? 1 : std::min(2 * threads, widest_default);
}

DType halves_for(Precision precision) {
  return precision == Precision::f16    ? DType::float16
         : precision == Precision::bf16 ? DType::bfloat16
                                        : DType::undefined;
}

void settle_deferred_nodes(RuntimeCore& core, ir::Graph& graph, const CompileOptions& options) {
  if (!ir::has_deferred_nodes(graph)) return;
  if (!options.optimize) return ir::expand_deferred_nodes(graph);
  const ir::Int8Support of_cpu{.largest_weight = kernels::cpu::largest_int8_weight()};
  ir::optimize_quantized(graph, evaluator_on(core),
                         options.device == Device() ? of_cpu : ir::Int8Support());
}

}  // namespace

ir::Evaluator evaluator_on(RuntimeCore& core) {
  // Folded constants last as long as the model, so they do not come from the device's pool.
  const kernels::Context folding{core.device->threads, BufferPool::uncached()};
  return [folding](const ir::Op& op, const std::vector<Tensor>& inputs, std::size_t outputs) {
    return kernels::cpu::evaluate(folding, op, inputs, outputs);
  };
}

void optimize_on(RuntimeCore& core, ir::Graph& graph, ir::Hoisting hoisting) {
  ir::optimize(graph, evaluator_on(core), hoisting);
}

ir::Graph lower(const ir::Graph& written, RuntimeCore& core, const CompileOptions& options) {
  const RuntimeCore::Gpu* const gpu = core.gpu(options.device);
  ir::refuse_unsupported(written);
  ir::Graph graph = written.copy();
  if (gpu == nullptr) ir::widen_halves(graph);
  settle_deferred_nodes(core, graph, options);
  options.optimize ? optimize_on(core, graph, ir::Hoisting::on) : ir::settle_storage(graph);
  if (gpu == nullptr) {
    if (options.optimize) ir::chain_convolutions(graph);
    return graph;
  }
  return ir::offload(
      graph, gpu->device->accelerator().kernels(),
      {halves_for(options.precision), options.optimize, options.outputs_stay_on_device});
}

std::shared_ptr<const Plan> plan_for(ir::Graph lowered, RuntimeCore& core,
                                     const CompileOptions& options, bool keeps_constants,
                                     Cluster* cluster) {
  const RuntimeCore::Gpu* const gpu = core.gpu(options.device);
  CpuDevice& cpu = *core.device;
  return std::make_shared<Plan>(
      make_plan(std::move(lowered), {gpu != nullptr ? gpu->device : nullptr,
                                     {cpu.threads, *cpu.memory, options.precision},
                                     loop_window(options, cpu.threads.count()),
                                     keeps_constants,
                                     cluster}));
}

Program::Program(std::shared_ptr<RuntimeCore> core, ir::Graph lowered,
                 const CompileOptions& options, bool keeps_constants, Cluster* cluster)
    : runtime(std::move(core)),
      gpu(runtime->gpu(options.device)),
      signature(lowered, options.device),
      plan(plan_for(std::move(lowered), *runtime, options, keeps_constants, cluster)),
      frames(std::make_shared<FramePool>(plan, runtime->device->threads)),
      supervisor(gpu != nullptr ? gpu->supervisor : runtime->supervisor, frames) {}

Program::~Program() {
  if (runtime->is_inherited()) return;
  // Once the gate is closed, the device stops its models itself.
  if (const Gate::Pass pass = runtime->gate.enter()) supervisor.stop();
}

}  // namespace troupe::actors
