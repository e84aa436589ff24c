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

void expand_where(Graph& graph, FunctionRef<bool(const Node&)> is_due) {
  const auto expands = [&](const Node& node) {
    return node.op.def().is_deferred() && is_due(node);
  };
  // A definition may hold deferred operators itself.
  while (std::ranges::any_of(graph.nodes, expands)) {
    Rewriter::sweep_all(graph, [&](Node& node, Rewriter& rewriter) {
      if (!expands(node)) return;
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
           [&](Graph& target) { form_int8_products(target, support.largest_weight); });
  rewrite_bodies(graph, [&](Graph& body) { fuse_quantized(body, support); });
}

}  // namespace

bool has_deferred_nodes(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.op.def().is_deferred(); });
}

void expand_deferred_nodes(Graph& graph) {
  expand_where(graph, [](const Node& /*node*/) { return true; });
}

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
    return !support.has_quantizers() || !is_plain_quantizer(node) || node.inputs[0]->constant;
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
