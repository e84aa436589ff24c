#include "actors/model/program.hpp"

#include "actors/devices/gpu_device.hpp"
#include "actors/nodes/frame.hpp"
#include "graph/cpu/passes.hpp"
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
  if (options.device.kind != Device::Kind::cpu) return 4;
  return threads == 1 ? 1 : std::min(2 * threads, widest_default);
}

void settle_quantized_nodes(RuntimeCore& core, ir::Graph& graph, const CompileOptions& options) {
  if (!ir::has_quantized_nodes(graph)) return;
  if (!options.optimize) return ir::expand_quantized_nodes(graph);
  const ir::Int8Support of_cpu = kernels::cpu::int8_support();
  ir::optimize_quantized(graph, evaluator_on(core, options.device),
                         options.device.kind == Device::Kind::cpu ? of_cpu : ir::Int8Support());
}

/// A plan keeps the order of its graph's nodes, and may have more of its own after them.
void name_algorithms(const Plan& plan, std::vector<NodeInfo>& nodes) {
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const PlanNode& planned = plan.nodes[index];
    nodes[index].algorithm = planned.algorithm;
    for (std::size_t body = 0; body < planned.bodies.size(); ++body)
      name_algorithms(planned.bodies[body], nodes[index].bodies[body].nodes);
  }
}

}  // namespace

ir::Evaluator evaluator_on(RuntimeCore& core, Device device) {
  // Folded constants last as long as the model, so they do not come from the device's pool.
  const kernels::Context folding{core.device(device)->host().threads, BufferPool::uncached()};
  return [folding](const ir::Op& op, const std::vector<Tensor>& inputs, std::size_t outputs) {
    return kernels::cpu::evaluate(folding, op, inputs, outputs);
  };
}

void optimize_on(RuntimeCore& core, ir::Graph& graph, ir::Hoisting hoisting, Device device) {
  ir::optimize(graph, evaluator_on(core, device), hoisting);
}

ir::Graph lower(const ir::Graph& written, RuntimeCore& core, const CompileOptions& options) {
  const GpuDevice* const gpu = core.device(options.device)->as_gpu();
  ir::refuse_unsupported(written);
  ir::Graph graph = written.copy();
  ir::expand_composites(graph, [&](const ir::Node& node) {
    return gpu == nullptr ? kernels::cpu::registry().supports(node)
                          : ir::can_cache_attention(node, gpu->accelerator().kernels());
  });
  if (gpu == nullptr) ir::widen_halves(graph);
  settle_quantized_nodes(core, graph, options);
  options.optimize ? optimize_on(core, graph, ir::Hoisting::on, options.device)
                   : ir::settle_storage(graph);
  if (gpu == nullptr) {
    ir::optimize_for_cpu(graph, evaluator_on(core, options.device), options,
                         kernels::cpu::int8_support(), kernels::cpu::convolves_pairs());
    return graph;
  }
  return ir::offload(std::move(graph), gpu->accelerator().kernels(),
                     {ir::halves_for(options.precision), options.optimize,
                      options.outputs_stay_on_device, options.weights});
}

std::shared_ptr<const Plan> plan_for(ir::Graph lowered, RuntimeCore& core,
                                     const CompileOptions& options, bool keeps_constants,
                                     Deployment* deployment) {
  const std::shared_ptr<ComputeDevice> device = core.device(options.device);
  CpuDevice& host = device->host();
  return std::make_shared<Plan>(make_plan(
      std::move(lowered),
      {device, host.context(options.precision), loop_window(options, host.threads.count()),
       keeps_constants, deployment, core.assembly.actor_for}));
}

Program::Program(std::shared_ptr<RuntimeCore> core, ir::Graph lowered,
                 const CompileOptions& options, bool keeps_constants, Deployment* deployment)
    : runtime(std::move(core)),
      device(*runtime->device(options.device)),
      signature(lowered, options.device),
      plan(plan_for(std::move(lowered), *runtime, options, keeps_constants, deployment)),
      frames(std::make_shared<FramePool>(plan, device.host().threads)),
      supervisor(device, frames) {
  name_algorithms(*plan, signature.actors);
}

Program::~Program() {
  if (runtime->is_inherited()) return;
  // Once the gate is closed, the device stops its models itself.
  if (const Gate::Pass pass = device.gate.try_enter()) supervisor.stop();
}

}  // namespace troupe::actors
