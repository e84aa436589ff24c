#include <limits>

#include "graph/cpu/passes.hpp"
#include "graph/ir/attention_ops.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

using ops::Activation;

std::optional<std::int64_t> lone_integer(const Edge* edge) {
  if (edge == nullptr || !edge->constant || edge->constant->shape().element_count() != 1)
    return std::nullopt;
  return to_integers(edge->constant->load()).front();
}

/// The start and the end of a Slice of the last axis of `x`, with a step of 1.
std::optional<std::pair<std::int64_t, std::int64_t>> features_of(const Edge* edge, const Edge* x) {
  const Node* const slice = made_by<ops::Slice>(edge);
  if (slice == nullptr || slice->inputs[0] != x) return std::nullopt;
  const auto start = lone_integer(slice->input(1));
  const auto end = lone_integer(slice->input(2));
  const auto axis = lone_integer(slice->input(3));
  const bool fits = start && end && axis && is_last_axis(*axis, *x) &&
                    (slice->input(4) == nullptr || lone_integer(slice->input(4)) == 1);
  return fits ? std::optional(std::pair(*start, *end)) : std::nullopt;
}

/// If `edge` is `concat(-x[split:], x[:split])`, that `split`; or else 0.
std::int64_t split_of(const Edge* edge, const Edge* x) {
  const Node* const joined = absorbable<ops::Concat>(edge);
  if (joined == nullptr || joined->inputs.size() != 2 ||
      !is_last_axis(joined->op.as<ops::Concat>().axis, *edge))
    return 0;
  const Node* const negated = absorbable<ops::Neg>(joined->inputs[0]);
  const auto later = negated != nullptr ? features_of(negated->inputs[0], x) : std::nullopt;
  const auto earlier = features_of(joined->inputs[1], x);
  if (!later || !earlier || earlier->first != 0 || earlier->second != later->first) return 0;
  const std::int64_t length = dim_from_end(*x);
  const bool reaches_the_end =
      later->second >= (length != dynamic ? length : std::numeric_limits<std::int32_t>::max());
  // A single feature might be broadcast, which the kernel does not do.
  return reaches_the_end && length != 1 ? later->first : 0;
}

bool has_axes(const Edge* edge) { return edge->type.shape && edge->type.shape->rank() > 0; }

void fuse_rotary(const Node& sum, Rewriter& rewriter) {
  for (const auto& [first, second] : both_orders(sum)) {
    const Node* const straight = absorbable<ops::Mul>(first);
    const Node* const crossed = absorbable<ops::Mul>(second);
    if (straight == nullptr || crossed == nullptr) return;
    for (const auto& [x, cosines] : both_orders(*straight)) {
      for (const auto& [turned, sines] : both_orders(*crossed)) {
        if (const std::int64_t split = split_of(turned, x);
            split > 0 && has_axes(x) && has_axes(cosines) && has_axes(sines))
          return rewriter.replace(ops::Rotary{.split = split}, {x, cosines, sines});
      }
    }
  }
}

/// That of the node which makes `edge`, if gated units use it.
std::optional<Activation> gate_of(const Edge* edge) {
  using enum Activation::Kind;
  if (const Node* const node = absorbable<ops::Swish, ops::Gelu>(edge)) return activation_of(*node);
  const Node* const product = absorbable<ops::FusedMatMul>(edge);
  if (product == nullptr) return std::nullopt;
  const Activation& own = product->op.as<ops::FusedMatMul>().activation;
  return own.kind == swish || own.kind == gelu || own.kind == gelu_tanh ? std::optional(own)
                                                                        : std::nullopt;
}

void fuse_gate(const Node& product, Rewriter& rewriter) {
  for (const auto& [gate, factor] : both_orders(product)) {
    const std::optional<Activation> activation = gate_of(gate);
    // With other shapes, as in squeeze and excitation, the activation would be repeated.
    if (!activation || !has_axes(gate) || gate->type.shape != factor->type.shape) continue;
    const Node& source = *gate->producer;
    Edge* x = source.inputs[0];
    if (source.op.is<ops::FusedMatMul>()) {
      const Op plain(ops::FusedMatMul{source.op.as<ops::FusedMatMul>().weights_transposed});
      x = rewriter.pen(source.name).add(plain, source.inputs).front();
    }
    return rewriter.replace(ops::GatedActivation{*activation}, {x, factor});
  }
}

}  // namespace

void fuse_decoder_formulas(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (!node.op.is<ops::Add, ops::Mul>() || node.outputs[0]->type.dtype != DType::float32) return;
    node.op.is<ops::Add>() ? fuse_rotary(node, rewriter) : fuse_gate(node, rewriter);
  });
}

}  // namespace troupe::ir
