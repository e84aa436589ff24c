#include "graph/batching/independence.hpp"

#include "graph/batching/item_tracer.hpp"
#include "support/fail.hpp"

namespace troupe::ir {

Independence trace_items(const Graph& graph, Pairings inputs, std::int64_t count,
                         const Evaluator& evaluate) {
  ItemTracer tracer(count, evaluate);
  Pairings outputs = tracer.walk(graph, std::move(inputs));
  return {std::move(outputs), tracer.effect, tracer.is_assumed};
}

std::string to_string(const Obstacle& obstacle) {
  const Node& node = *obstacle.node;
  return fmt::format("{}{} {}", node.op.def().name,
                     node.name.empty() ? "" : ' ' + in_quotes(node.name), obstacle.fault);
}

}  // namespace troupe::ir
