#include "graph/passes/passes.hpp"

#include <algorithm>

#include "graph/ir/expansion.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/quantized.hpp"
#include "graph/passes/rewriter.hpp"
#include "support/function_ref.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

void fuse(Graph& graph) {
  run_pass(graph, "merges duplicates", &merge_duplicates);
  const Census census(graph);
  run_pass(graph, "fuses formulas", &fuse_formulas,
           census.has<ops::Mul, ops::Div, ops::LayerNormalization>());
  run_pass(graph, "fuses attention", &fuse_attention, census.has<ops::Softmax>());
  run_pass(graph, "folds into convolutions", &fold_into_convolutions, census.has<ops::Conv>());
  run_pass(graph, "fuses epilogues", &fuse_epilogues,
           census.has<ops::Conv, ops::MatMul, ops::Gemm, ops::FusedConv, ops::FusedMatMul,
                      ops::QuantizedConv, ops::QuantizedMatMul>());
  run_pass(graph, "propagates channels-last", &propagate_channels_last, census.has_channels_last);
  if (census.has_bodies) rewrite_bodies(graph, &fuse);
}

bool is_quantized(const Node& node) {
  return node.op.def().is_deferred() && !node.op.traits().composite;
}

/// `is_due` must hold only for deferred operators.
void expand_where(Graph& graph, FunctionRef<bool(const Node&)> is_due) {
  // A definition may hold deferred operators itself.
  while (std::ranges::any_of(graph.nodes, is_due)) {
    Rewriter::sweep_all(graph, [&](Node& node, Rewriter& rewriter) {
      if (!is_due(node)) return;
      rewriter.supersede(expand(rewriter.pen(), node.op, node.inputs, node.outputs.size()));
    });
  }
  rewrite_bodies(graph, [&](Graph& body) { expand_where(body, is_due); });
}

void fuse_quantized(Graph& graph, Int8Support support) {
  run_pass(graph, "spells out quantised operators", &spell_as_quantizers);
  run_pass(graph, "makes activations unsigned", &make_activations_unsigned);
  run_pass(graph, "merges duplicates", &merge_duplicates);
  run_pass(graph, "forms int8 products",
           [&](Graph& target) { form_int8_products(target, support); });
  run_pass(graph, "keeps quantised matrices", &keep_quantized_matrices);
  rewrite_bodies(graph, [&](Graph& body) { fuse_quantized(body, support); });
}

}  // namespace

void expand_composites(Graph& graph, FunctionRef<bool(const Node&)> keeps) {
  const auto is_due = [&](const Node& node) { return node.op.traits().composite && !keeps(node); };
  if (any_node(graph, is_due)) expand_where(graph, is_due);
}

void expand_composites(Graph& graph) {
  expand_composites(graph, [](const Node& /*node*/) { return false; });
}

bool has_quantized_nodes(const Graph& graph) { return any_node(graph, &is_quantized); }

void expand_quantized_nodes(Graph& graph) { expand_where(graph, &is_quantized); }

void optimize_quantized(Graph& graph, const Evaluator& evaluate, Int8Support support) {
  graph.is_lenient = true;
  settle_storage(graph);
  fold_constants(graph, evaluate, Hoisting::off);
  // Weights that were trained for quantisation are still reals in the file.
  expand_where(graph, [](const Node& node) {
    return node.op.is<ops::QuantizeLinear>() && node.inputs[0]->constant;
  });
  fold_constants(graph, evaluate, Hoisting::off);
  fuse_quantized(graph, support);
  expand_where(graph, [&](const Node& node) {
    return is_quantized(node) &&
           (!support.has_quantizers() || !is_plain_quantizer(node) || node.inputs[0]->constant);
  });
}

void optimize(Graph& graph, const Evaluator& evaluate, Hoisting hoisting) {
  // Work that is hoisted out of a loop must not fail a request in which the loop does not run.
  graph.is_lenient = true;
  run_pass(graph, "settles storage", &settle_storage);
  run_pass(graph, "folds constants",
           [&](Graph& target) { fold_constants(target, evaluate, hoisting); });
  fuse(graph);
}

}  // namespace troupe::ir
