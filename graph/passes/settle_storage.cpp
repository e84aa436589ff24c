#include <mutex>
#include <set>

#include "graph/ir/copier.hpp"
#include "graph/passes/passes.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"
#include "troupe/ops/layers.hpp"
#include "troupe/ops/sparse.hpp"

namespace troupe::ir {
namespace {

void warn_of_fallback(const Node& node) {
  // Never destroyed, because a runtime that is a static object may outlive them.
  static auto& mutex = *new std::mutex;
  static auto& given = *new std::set<std::string>;
  const auto storage = [](const Edge* input) {
    return input != nullptr ? to_string(storage_of(input->type.kind)) : "nothing";
  };
  const std::string text =
      fmt::format("{} has no kernel for ({}), so its inputs are made dense, which may be slow",
                  node.op.def().name, comma_separated(node.inputs, storage));
  std::unique_lock lock(mutex);
  const bool is_news = given.insert(text).second;
  lock.unlock();
  if (is_news) warn(text);
}

bool has_storage_to_settle(const Node& node) {
  return node.has_sparse_values() || node.op.is<ops::Dot>();
}

}  // namespace

void settle_storage(Graph& graph) {
  if (!any_node(graph, &has_storage_to_settle)) return;
  std::unordered_map<const Edge*, Edge*> dense;
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (node->has_sparse_values() &&
        graph.infer(*node, node->outputs.size()).needs_dense_inputs()) {
      warn_of_fallback(*node);
      const Pen pen{graph, node->name + " dense input", node};
      for (Edge*& input : node->inputs) {
        if (input == nullptr || !is_sparse(input->type.kind)) continue;
        Edge*& twin = dense[input];
        if (twin == nullptr) twin = pen.add(Op(ops::CastStorage{}), {input})[0];
        --std::exchange(input, twin)->uses;
        ++twin->uses;
      }
    }
    if (node->op.is<ops::Dot>() && !node->has_sparse_values()) {
      const ops::Dot dot = node->op.as<ops::Dot>();
      node->op = Op(ops::Gemm{1, 1, dot.transpose_a, dot.transpose_b}).with_options_of(node->op);
    }
  }
  rewrite_bodies(graph, &settle_storage);
}

}  // namespace troupe::ir
