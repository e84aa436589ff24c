#include "graph/passes/passes.hpp"

#include "graph/passes/rewriter.hpp"
#include "messaging/fail.hpp"
#include "messaging/function_ref.hpp"

namespace troupe::ir {
namespace {

void run(Graph& graph, std::string_view name, FunctionRef<void(Graph&)> pass) {
  pass(graph);
  try {
    graph.verify();
  } catch (const Error& error) {
    fail(error.code(), "the pass that {} broke the graph: {}", name, error.what());
  }
}

void fuse(Graph& graph) {
  run(graph, "merges duplicates", &merge_duplicates);
  run(graph, "fuses formulas", &fuse_formulas);
  run(graph, "fuses attention", &fuse_attention);
  run(graph, "folds into convolutions", &fold_into_convolutions);
  run(graph, "fuses epilogues", &fuse_epilogues);
  run(graph, "propagates channels-last", &propagate_channels_last);
  rewrite_bodies(graph, &fuse);
}

}  // namespace

void optimize(Graph& graph, const Evaluator& evaluate, Hoisting hoisting) {
  // Work that is hoisted out of a loop must not fail a request in which the loop does not run.
  graph.is_lenient = true;
  run(graph, "settles storage", &settle_storage);
  run(graph, "folds constants", [&](Graph& target) { fold_constants(target, evaluate, hoisting); });
  fuse(graph);
}

}  // namespace troupe::ir
