// Reductions and products.

#include "graph/ops/mxnet/operators.hpp"
#include "messaging/tensor/sparse.hpp"

namespace troupe::mxnet {
namespace {

template <class Op>
Term reduced(const Node& node, Term x, bool excludes) {
  Integers axes = node.integers("axis");
  const bool keepdims = node.flag("keepdims");
  if (axes.empty()) return at_least_a_vector(emit(Op{keepdims}, {x}));
  if (excludes && !x.type().shape) {
    const Term all = x.shape().length(0).counted();
    const Term marked = emit(ops::ScatterElements{},
                             {all, x.integers(axes), x.integers(Integers(axes.size(), -1))});
    return emit(Op{keepdims, true}, {x, emit(ops::Compress{}, {all, marked > -1})});
  }
  if (excludes) {
    const ir::AxisSet kept = ir::checked_axes(std::exchange(axes, {}), x.rank());
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (!kept[axis]) axes.push_back(axis);
    }
  }
  const Term y = emit(Op{keepdims, axes.empty()}, {x, x.integers(axes)});
  return keepdims ? y : at_least_a_vector(y);
}

template <class Op>
Terms reduce(const Node& node) {
  return {reduced<Op>(node, node[0], node.flag("exclude"))};
}

Terms norm(const Node& node) {
  const Term x = node.has("out_dtype") ? node[0].as(node.dtype("out_dtype")) : node[0];
  return {node.choice("ord", {"1", "2"}) == 0 ? reduced<ops::ReduceL1>(node, x, false)
                                              : reduced<ops::ReduceL2>(node, x, false)};
}

template <class Op>
Terms find_extreme(const Node& node) {
  const Term x = node[0];
  const bool keepdims = node.flag("keepdims");
  if (node.has("axis"))
    return {at_least_a_vector(emit(Op{node.integer("axis"), keepdims}, {x})).as(x.dtype())};
  const Term place = emit(Op{}, {x.reshaped({-1})}).as(x.dtype());
  return {keepdims ? place.shaped({x.shape() * 0 + 1}) : place};
}

/// It joins the last axis of the left operand with the first of the right, unless it transposes.
Terms dot(const Node& node) {
  const ops::Dot op{node.flag("transpose_a"), node.flag("transpose_b"),
                    node.choice("forward_stype", {"None", "default", "row_sparse", "csr"}) == 1};
  const auto is_matrix = [](Term x) { return is_sparse(x.type().kind) || x.has_rank(2); };
  const Term a = node[0];
  const Term b = node[1];
  const Term y = emit(op, {is_matrix(a) ? a : emit(ops::Flatten{op.transpose_a ? 1 : -1}, {a}),
                           is_matrix(b) ? b : emit(ops::Flatten{op.transpose_b ? -1 : 1}, {b})});
  if (is_matrix(a) && is_matrix(b)) return {y};
  return {at_least_a_vector(y.shaped({op.transpose_a ? a.shape(1) : a.shape(0, -1),
                                      op.transpose_b ? b.shape(0, -1) : b.shape(1)}))};
}

Term batch_product(const Node& node) {
  const auto operand = [&](std::size_t input, std::string_view key) {
    return node.flag(key) ? with_axes_swapped(node[input], -1, -2) : node[input];
  };
  return matmul(operand(0, "transpose_a"), operand(1, "transpose_b"));
}

}  // namespace

Translations reduction_operators() {
  constexpr std::string_view over_axes = "axis=None keepdims=False exclude=False";
  constexpr std::string_view of_products = "transpose_a=False transpose_b=False forward_stype=None";
  return {
      {"sum sum_axis", "data", over_axes, reduce<ops::ReduceSum>},
      {"mean", "data", over_axes, reduce<ops::ReduceMean>},
      {"prod", "data", over_axes, reduce<ops::ReduceProd>},
      {"max max_axis", "data", over_axes, reduce<ops::ReduceMax>},
      {"min min_axis", "data", over_axes, reduce<ops::ReduceMin>},
      {"norm", "data", "ord=2 axis=None keepdims=False out_dtype=None", norm},
      {"argmax", "data", "axis=None keepdims=False", find_extreme<ops::ArgMax>},
      {"argmin", "data", "axis=None keepdims=False", find_extreme<ops::ArgMin>},
      {"dot", "lhs rhs", of_products, dot},
      {"batch_dot _npx_batch_dot", "lhs rhs", of_products,
       [](const Node& node) { return Terms{batch_product(node)}; }},
      {"_linalg_gemm2 linalg_gemm2", "A B", "transpose_a=False transpose_b=False alpha=1",
       [](const Node& node) { return Terms{batch_product(node) * node.real("alpha")}; }},
  };
}

}  // namespace troupe::mxnet
