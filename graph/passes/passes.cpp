#include "graph/passes/passes.hpp"

#include "messaging/fail.hpp"
#include "messaging/function_ref.hpp"

namespace troupe::ir {

void optimize(Graph& graph, const Evaluator& evaluate) {
  const auto run = [&](std::string_view name, FunctionRef<void(Graph&)> pass) {
    pass(graph);
    try {
      graph.verify();
    } catch (const Error& error) {
      fail(error.code(), "the pass that {} broke the graph: {}", name, error.what());
    }
  };
  run("folds constants", [&](Graph& target) { fold_constants(target, evaluate); });
  run("merges duplicates", &merge_duplicates);
  run("fuses formulas", &fuse_formulas);
  run("fuses attention", &fuse_attention);
  run("folds into convolutions", &fold_into_convolutions);
  run("fuses epilogues", &fuse_epilogues);
  run("propagates channels-last", &propagate_channels_last);
}

}  // namespace troupe::ir
