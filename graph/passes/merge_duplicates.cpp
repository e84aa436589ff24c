
#include "graph/ir/key.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "support/scratch_map.hpp"

namespace troupe::ir {
namespace {

std::string key_of(const Node& node) {
  Key key;
  key.add(node.op);
  key.add(node.outputs.size());
  for (const Edge* const input : node.inputs) {
    key.add(input != nullptr ? static_cast<std::int64_t>(input->id) : -1);
  }
  return key.text();
}

bool is_small_constant(const Edge* edge) {
  return edge != nullptr && edge->constant &&
         edge->constant->shape().element_count() <= Constant::most_eager_elements;
}

}  // namespace

void merge_duplicates(Graph& graph) {
  ScratchMap<std::pmr::string, Edge*> constants(graph.edges.size());
  ScratchMap<std::pmr::string, const Node*> nodes(graph.nodes.size());
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (!is_small_constant(node.inputs[index])) continue;
      Key key;
      key.add(node.inputs[index]->constant->resident());
      rewriter.set_input(
          index, constants.emplace(std::string_view(key.text()), node.inputs[index]).first->second);
    }
    // These have more to them than their attributes.
    if (node.op.is_effectful() || node.op.traits().is_local || !node.op.bodies().empty()) return;
    const auto [first, is_new] = nodes.emplace(std::string_view(key_of(node)), &node);
    for (std::size_t index = 0; !is_new && index < node.outputs.size(); ++index) {
      rewriter.forward(node.outputs[index], first->second->outputs[index]);
    }
  });
}

}  // namespace troupe::ir
