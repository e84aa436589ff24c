#include "graph/decoders/weight_uses.hpp"

#include "graph/ir/internal_ops.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {

std::optional<WeightUse> WeightUse::of(const Node& node) {
  const Op& op = node.op;
  const bool is_table = op.is<ops::Gather>() && op.as<ops::Gather>().axis == 0;
  if ((!is_table && !op.is<ops::MatMul, ops::FusedMatMul, ops::Gemm>()) || node.is_fixed())
    return std::nullopt;
  const std::size_t input = is_table ? 0 : 1;
  const ConstantPtr& constant = node.inputs[input]->constant;
  if (!constant || constant->shape().rank() != 2 || constant->shape().element_count() == 0 ||
      (constant->dtype() != DType::float32 && !dtypes::halves.contains(constant->dtype()))) {
    return std::nullopt;
  }
  const bool is_turned =
      is_table || (op.is<ops::Gemm>() && op.as<ops::Gemm>().trans_b) ||
      (op.is<ops::FusedMatMul>() && op.as<ops::FusedMatMul>().weights_transposed);
  return WeightUse{input, StoredMatrix::of(constant, is_turned), is_turned};
}

std::set<StoredMatrix> multiplied_matrices(const Graph& graph) {
  std::set<StoredMatrix> matrices;
  for_each_node(graph, [&](const Node& node) {
    if (const auto use = WeightUse::of(node); use && !use->is_table()) matrices.insert(use->matrix);
  });
  return matrices;
}

}  // namespace troupe::ir
