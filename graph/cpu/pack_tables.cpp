#include <set>

#include "graph/cpu/passes.hpp"
#include "graph/decoders/weight_uses.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {
namespace {

void replace_gathers(Graph& graph, FunctionRef<bool(const Node&)> is_due) {
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (!is_due(node)) return;
    const ConstantPtr& table = node.inputs[0]->constant;
    Pen pen = rewriter.pen();
    Edge* const wide =
        table->dtype() == DType::float32
            ? node.inputs[0]
            : graph.add_constant(cast_lazily(table, DType::float32), node.inputs[0]->name);
    rewriter.supersede(
        {emit(ops::PackedGather{}, {pen(wide), pen(node.inputs[1])}).as(table->dtype()).edge()});
  });
  rewrite_bodies(graph, [&](Graph& body) { replace_gathers(body, is_due); });
}

}  // namespace

void pack_tables(Graph& graph, bool shares_floats) {
  const auto multiplied = shares_floats ? multiplied_matrices(graph) : std::set<StoredMatrix>();
  const auto is_due = [&](const Node& node) {
    const auto use = WeightUse::of(node);
    if (!use || !use->is_table()) return false;
    const bool is_widened = use->matrix.constant->dtype() != node.inputs[0]->type.dtype;
    return use->matrix.keeps_codes() || multiplied.contains(use->matrix) ||
           (shares_floats && is_widened);
  };
  if (any_node(graph, is_due)) replace_gathers(graph, is_due);
}

}  // namespace troupe::ir
