#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

bool is_matrix_stack(const Edge* edge) { return edge->type.shape && edge->type.shape->rank() >= 2; }

/// `edge` without the scalar factors that nothing else needs, which go into `scale`.
Edge* unscaled(Edge* edge, double& scale) {
  if (edge->uses != 1) return edge;
  const Product product = product_of(edge);
  if (product.factors.size() != 1) return edge;
  scale *= product.scale;
  return product.factors[0];
}

struct Scores {
  Edge* query;
  Edge* key;
  double scale;
  Edge* mask = nullptr;
  bool mask_fills = false;
};

/// Matches `scale * (query @ key)`, wherever the scale is applied.
std::optional<Scores> scaled_scores(Edge* edge) {
  double scale = 1;
  const Node* const product = absorbable<ops::MatMul>(unscaled(edge, scale));
  if (product == nullptr || !is_matrix_stack(product->inputs[0]) ||
      !is_matrix_stack(product->inputs[1])) {
    return std::nullopt;
  }
  Edge* const query = unscaled(product->inputs[0], scale);
  Edge* const key = unscaled(product->inputs[1], scale);
  return Scores{query, key, scale};
}

/// Matches scores with a mask added or filled in, or with none.
std::optional<Scores> masked_scores(Edge* edge, Rewriter& rewriter) {
  if (const Node* const sum = absorbable<ops::Add>(edge)) {
    for (const auto& [term, other] : both_orders(*sum)) {
      auto scores = scaled_scores(term);
      if (!scores) continue;
      scores->mask = other;
      return scores;
    }
    return std::nullopt;
  }
  const Node* const where = absorbable<ops::Where>(edge);
  if (where == nullptr) return scaled_scores(edge);
  for (const std::size_t kept : {1, 2}) {
    auto scores = scaled_scores(where->inputs[kept]);
    if (!scores || scalar_of(where->inputs[3 - kept]).value_or(0) == 0) continue;
    Edges inputs = where->inputs;
    inputs[kept] = rewriter.graph().add_constant(Tensor::zeros(edge->type.dtype, {}));
    scores->mask = rewriter.pen(where->name).add(Op(ops::Where{}), std::move(inputs))[0];
    scores->mask_fills = true;
    return scores;
  }
  return std::nullopt;
}

/// If `edge` is `Where(IsNaN(p), 0, p)` and nothing else reads `p`, that `p`.
const Edge* guarded_against_nan(const Edge* edge) {
  const Node* const where = absorbable<ops::Where>(edge);
  if (where == nullptr) return nullptr;
  const Node* const test = absorbable<ops::IsNaN>(where->inputs[0]);
  const Edge* const guarded = where->inputs[2];
  const bool matches = test != nullptr && test->inputs[0] == guarded && guarded->uses == 2 &&
                       scalar_of(where->inputs[1]) == 0.0;
  return matches ? guarded : nullptr;
}

}  // namespace

void fuse_attention(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (!node.op.is<ops::MatMul>() || !sums_in_float32(*node.outputs[0]) ||
        !is_matrix_stack(node.inputs[1])) {
      return;
    }
    const Edge* const guarded = guarded_against_nan(node.inputs[0]);
    const Node* const softmax = guarded != nullptr ? made_by<ops::Softmax>(guarded)
                                                   : absorbable<ops::Softmax>(node.inputs[0]);
    if (softmax == nullptr ||
        !is_last_axis(softmax->op.as<ops::Softmax>().axis, *softmax->inputs[0]))
      return;

    if (const auto scores = masked_scores(softmax->inputs[0], rewriter)) {
      rewriter.replace(ops::FusedAttention{static_cast<float>(scores->scale), guarded != nullptr,
                                           scores->mask_fills},
                       {scores->query, scores->key, node.inputs[1], scores->mask});
    }
  });
}

}  // namespace troupe::ir
