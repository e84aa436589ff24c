#pragma once

// The passes that only a graph for the CPU gets, after those of "graph/passes".

#include "graph/passes/passes.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {

/// Undefined for a precision of 32 bits.
inline DType halves_for(Precision precision) {
  return precision == Precision::f16    ? DType::float16
         : precision == Precision::bf16 ? DType::bfloat16
                                        : DType::undefined;
}

/// Runs those below, on the graph and on the bodies in it. `has_pairs` says whether convolutions
/// would multiply pairs of bfloat16 on our own kernels.
void optimize_for_cpu(Graph& graph, const Evaluator& evaluate, const CompileOptions& options,
                      Int8Support int8, bool has_pairs);

/// Keeps bytes between int8 products, and has those add their residuals. It covers bodies too.
void stay_in_int8(Graph& graph, const Evaluator& evaluate, Int8Support support);

/// Makes one node of a BatchNormalization before a convolution, with its Concat and its activation,
/// and one of a Resize and the Cast of its bytes. It covers bodies too.
void fuse_image_steps(Graph& graph);

/// Has a pool or a pointwise convolution read the parts of a Concat where they lie, if that moves
/// less memory. It covers bodies too.
void spare_concatenations(Graph& graph);

/// Makes one node of light convolutions that follow each other. With `wraps_lone`, any other that
/// is to multiply pairs becomes a chain of one. It covers bodies too.
void chain_convolutions(Graph& graph, bool wraps_lone);

/// Gives bfloat16 to the images that only chains read, directly or through MaxPool. It covers
/// bodies too.
void narrow_images(Graph& graph);

/// Works out which sizes are equal. It folds the arithmetic on shapes whose result is then known,
/// and computes each of the rest once.
void simplify_sizes(Graph& graph, const Evaluator& evaluate);

/// Has attention read keys and values where they lie, without the nodes that repeat their heads,
/// transpose them or widen them.
void attend_in_place(Graph& graph, const Evaluator& evaluate);

/// Recognises rotary embedding and gated activations as exporters spell them out.
void fuse_decoder_formulas(Graph& graph);

/// Has a Gather read a table in the packed form that a product has of it, so that it is held once,
/// or that keeps it in fewer bits. It covers bodies too. Without `shares_floats`, it takes only
/// codes.
void pack_tables(Graph& graph, bool shares_floats);

/// Keeps 16-bit caches in 16 bits from one step to the next. Unless `halves` is undefined, it first
/// gives that dtype to the float32 caches of attention. It covers bodies too, and must come last:
/// an output that is such a cache then has its port's dtype only once the sink has converted it.
void narrow_caches(Graph& graph, DType halves);

}  // namespace troupe::ir
