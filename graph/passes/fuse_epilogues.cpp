#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/quantized.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

using ops::Activation;

bool is_constant_matrix(const Edge* edge) {
  return edge->constant && edge->constant->shape().rank() == 2;
}

/// A product that has no activation yet, in the form that can take more.
struct OpenProduct {
  std::variant<ops::FusedConv, ops::FusedMatMul, ops::QuantizedConv, ops::QuantizedMatMul> op;
  Operands inputs;
  std::string name;

  /// Makes the current node compute this product.
  void take_over(Node& node, Rewriter& rewriter, const Activation& activation = {}) {
    node.name = name;
    std::visit(
        [&](auto fused) {
          fused.activation = activation;
          rewriter.replace(std::move(fused), inputs);
        },
        op);
  }
};

std::optional<OpenProduct> open_product(const Edge* edge) {
  const Node* const node = edge->open_producer();
  if (node == nullptr || edge->uses != 1 || !sums_in_float32(*edge)) return std::nullopt;
  const auto opened = [&](const auto& fused) -> std::optional<OpenProduct> {
    if (fused.activation.kind != Activation::Kind::none) return std::nullopt;
    return OpenProduct{fused, node->inputs, node->name};
  };
  const Op& op = node->op;
  if (op.is<ops::FusedConv>()) return opened(op.as<ops::FusedConv>());
  if (op.is<ops::FusedMatMul>()) return opened(op.as<ops::FusedMatMul>());
  if (op.is<ops::QuantizedConv>()) return opened(op.as<ops::QuantizedConv>());
  if (op.is<ops::QuantizedMatMul>()) return opened(op.as<ops::QuantizedMatMul>());
  if (op.is<ops::Conv>()) return opened(ops::FusedConv{op.as<ops::Conv>()});
  if (op.is<ops::MatMul>() && is_constant_matrix(node->inputs[1]))
    return opened(ops::FusedMatMul{});
  if (op.is<ops::Gemm>() && is_constant_matrix(node->inputs[1])) {
    const auto& gemm = op.as<ops::Gemm>();
    const bool plain_bias =
        node->input(2) == nullptr ||
        (gemm.beta == 1 && is_constant_row(node->input(2), dim_from_end(*edge), *edge));
    if (gemm.alpha == 1 && !gemm.trans_a && plain_bias && edge->type.shape) {
      return opened(ops::FusedMatMul{gemm.trans_b});
    }
  }
  return std::nullopt;
}

void fuse_addend(Node& node, Rewriter& rewriter) {
  for (const auto& [term, addend] : both_orders(node)) {
    std::optional<OpenProduct> product = open_product(term);
    if (!product) continue;
    const std::size_t bias =
        product->inputs[sums_scale_input] != nullptr ? late_bias_input : bias_input;
    const bool is_bias = (std::holds_alternative<ops::FusedMatMul>(product->op) ||
                          std::holds_alternative<ops::QuantizedMatMul>(product->op)) &&
                         product->inputs[bias] == nullptr &&
                         product->inputs[residual_input] == nullptr &&
                         is_constant_row(addend, dim_from_end(*term), *term);
    const std::size_t position = is_bias ? bias : residual_input;
    if (product->inputs[position] != nullptr) continue;
    product->inputs.set(position, addend);
    product->take_over(node, rewriter);
    return;
  }
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (node.op.is<ops::Add>() || (node.op.is<ops::Sum>() && node.inputs.size() == 2)) {
      fuse_addend(node, rewriter);
    } else if (const std::optional<Activation> activation = activation_of(node)) {
      if (auto product = open_product(node.inputs[0]))
        product->take_over(node, rewriter, *activation);
    } else if (node.op.is<ops::QuantizeLinear>()) {
      absorb_quantizer(node, rewriter);
    }
  });
}

}  // namespace troupe::ir
