#include "graph/cpu/passes.hpp"

#include "graph/decoders/passes.hpp"
#include "graph/ir/attention_ops.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

void fuse_transformers(Graph& graph, const Evaluator& evaluate) {
  const Census census(graph);
  const bool attends = census.has<ops::Attention, ops::FusedAttention>();
  const bool multiplies = census.has<ops::MatMul, ops::FusedMatMul>();
  run_pass(
      graph, "simplifies sizes", [&](Graph& target) { simplify_sizes(target, evaluate); },
      attends && census.has<ops::Shape>());
  run_pass(
      graph, "attends in place", [&](Graph& target) { attend_in_place(target, evaluate); },
      attends && census.has<ops::Concat, ops::TensorScatter, ops::Expand>());
  run_pass(
      graph, "fuses rotations and gates", &fuse_decoder_formulas,
      census.has<ops::Neg, ops::Swish, ops::Gelu, ops::FusedMatMul>() && census.has<ops::Mul>());
  run_pass(graph, "selects rows early", &select_rows_early,
           multiplies && census.has<ops::Slice, ops::Gather, ops::GatherND>());
  if (census.has_bodies)
    rewrite_bodies(graph, [&](Graph& body) { fuse_transformers(body, evaluate); });
}

}  // namespace

void optimize_for_cpu(Graph& graph, const Evaluator& evaluate, const CompileOptions& options,
                      Int8Support int8, bool has_pairs) {
  const bool narrows_images = has_pairs && options.precision == Precision::bf16;
  if (options.optimize) {
    stay_in_int8(graph, evaluate, int8);
    fuse_image_steps(graph);
    spare_concatenations(graph);
    chain_convolutions(graph, narrows_images);
    fuse_transformers(graph, evaluate);
  }
  if (options.weights != WeightFormat::as_stored) shrink_weights(graph, options.weights);
  // In bfloat16, products may pack floats in a form that a Gather cannot read.
  pack_tables(graph, options.optimize && options.precision != Precision::bf16);
  if (!options.optimize) return;
  if (narrows_images) narrow_images(graph);
  narrow_caches(graph, halves_for(options.precision));
}

}  // namespace troupe::ir
