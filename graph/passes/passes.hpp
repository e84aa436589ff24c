#pragma once

#include <functional>
#include <vector>

#include "graph/ir/ir.hpp"
#include "support/function_ref.hpp"

namespace troupe::ir {

class Target;

/// Runs one operator on known inputs, of which those left out are null. The layers above supply it.
using Evaluator = std::function<std::vector<Tensor>(const Op& op, const std::vector<Tensor>& inputs,
                                                    std::size_t output_count)>;

/// Whether work may be moved out of a loop. It must then fail a request only if the loop runs,
/// which holds within a frame but not between machines.
enum class Hoisting : bool { off, on };

/// Has float16 and bfloat16 tensors pass between nodes in float32. They are rounded at a Cast to 16
/// bits, at an output, and on their way into a sequence, an optional or the application's code. It
/// comes first for every graph on the CPU, whether or not that is optimised.
///
/// For an `accelerator` it widens only what would lose most, such as a softmax that is spelled out:
/// the nodes that never run in 16 bits there, and the formulas and reductions that follow them.
void widen_halves(Graph& graph, const Target* accelerator = nullptr);

/// Makes sparse inputs dense for the nodes that have no kernel for them, and warns of that once for
/// each operator. Every graph needs this, whether or not it is optimised.
void settle_storage(Graph& graph);

/// Runs that and every pass from `fold_constants` on, on the graph and on the bodies in it, and
/// verifies the result of each. Each also drops dead code.
void optimize(Graph& graph, const Evaluator& evaluate, Hoisting hoisting);

/// What a device can do with bytes.
struct Int8Support {
  /// Whether it has kernels of its own to quantise and dequantise. They come with the products.
  bool has_quantizers() const { return largest_weight > 0; }

  /// Whether a product with weights of this shape runs on our own kernels. Those multiply any
  /// weight exactly, and take all of a QuantizedConv's inputs.
  bool has_own_kernel(const Shape& weights) const { return has_own_kernels && weights.rank() <= 4; }

  /// The largest magnitude of a weight that its other kernels multiply exactly, or 0 if it has no
  /// int8 products.
  int largest_weight = 0;
  bool has_own_kernels = false;
};

/// Puts its definition in the place of each composite node, in bodies too, unless `keeps` holds for
/// it. Without `keeps`, none stays.
void expand_composites(Graph& graph, FunctionRef<bool(const Node&)> keeps);
void expand_composites(Graph& graph);

/// Whether the graph, or a body in it, has quantised operators. One of the next two must then run,
/// on the machine that will run the graph, and before `optimize`.
bool has_quantized_nodes(const Graph& graph);
/// Puts each one's definition in its place.
void expand_quantized_nodes(Graph& graph);
/// The same, after it has given the device what that has kernels for.
void optimize_quantized(Graph& graph, const Evaluator& evaluate, Int8Support support);

/// Removes nodes that change nothing, and computes those whose inputs are known. It simplifies
/// control flow as it goes, since either can make room for the other.
void fold_constants(Graph& graph, const Evaluator& evaluate, Hoisting hoisting);

/// Makes one node of those with the same operator and inputs, and likewise of small constants.
void merge_duplicates(Graph& graph);

/// Recognises LayerNormalization, RMSNormalization, Gelu and Swish as exporters spell them out.
void fuse_formulas(Graph& graph);

/// Recognises scaled dot-product attention.
void fuse_attention(Graph& graph);

/// Folds BatchNormalization, other per-channel arithmetic and an input's scale into a Conv's
/// weights.
void fold_into_convolutions(Graph& graph);

/// Gives convolutions and matrix products the bias, residual and activation that follow them.
void fuse_epilogues(Graph& graph);

/// Follows the channels-last layout from convolutions through the operators that keep it, and
/// converts a value once where it enters or leaves such a region, however many nodes read it.
void propagate_channels_last(Graph& graph);

}  // namespace troupe::ir
