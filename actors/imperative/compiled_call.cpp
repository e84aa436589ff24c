#include "actors/imperative/compiled_call.hpp"

#include <algorithm>

#include "actors/model/program.hpp"
#include "graph/offload/offload.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

std::vector<Type> output_types(const ir::Graph& graph, const ir::NodeLabel& label) {
  std::vector<Type> types;
  for (const ir::Terminal& output : graph.outputs) {
    const Type& type = types.emplace_back(output.edge->type);
    if (type.optional || type.kind == Value::Kind::sequence) {
      throw label.explain({ErrorCode::unsupported,
                           fmt::format("it gives {}, but an array holds only a tensor", type)});
    }
  }
  return types;
}

}  // namespace

CompiledCall::CompiledCall(RuntimeCore& runtime, const ir::Graph& graph,
                           const CompileOptions& options)
    : label(graph, graph.nodes.back()),
      outputs(output_types(graph, label)),
      is_settled(std::ranges::all_of(outputs, actors::is_settled)),
      device(options.device),
      outputs_stay(options.outputs_stay_on_device),
      plan(plan_for(lower(graph, runtime, options), runtime, options)),
      frames(plan, runtime.cpu().threads) {}

Device CompiledCall::device_of(const Type& type) const {
  return outputs_stay && ir::can_be_offloaded(type) ? device : Device();
}

}  // namespace troupe::actors
