#include "graph/ops/math/products.hpp"

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

void gemm_shape(Inference& node) {
  const auto& op = node.op<ops::Gemm>();
  const Shape product =
      matmul_shape(matrix_shape(node, 0, op.trans_a), matrix_shape(node, 1, op.trans_b));
  if (node.has(2)) require_broadcasts_to(node.shape(2), product);
  node.set_shape(0, product);
}

Terms gemm_gradient(Backward& node) {
  const auto [alpha, beta, flips_a, flips_b] = node.op<ops::Gemm>();
  const Term a = node.input(0);
  const Term b = node.input(1);
  const Term dy = node.gradient();
  Terms gradients{flips_a ? emit(ops::Gemm{alpha, 1, flips_b, true}, {b, dy})
                          : emit(ops::Gemm{alpha, 1, false, !flips_b}, {dy, b}),
                  flips_b ? emit(ops::Gemm{alpha, 1, true, flips_a}, {dy, a})
                          : emit(ops::Gemm{alpha, 1, !flips_a, false}, {a, dy})};
  if (!node.input(2)) return gradients;
  const Term sum = dy.summed_like(node.input(2));
  gradients.push_back(beta == 1 ? sum : sum * beta);
  return gradients;
}

Term flipped(Term matrices, std::int64_t rank) {
  Integers order = axes_in_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return matrices.transposed(order);
}

bool has_sparse_matrices(const Inference& node) {
  const auto is_matrix = [&](std::size_t input) {
    return node.type(input).shape && node.rank(input) == 2;
  };
  return is_matrix(0) && is_matrix(1) && is_floating(node.dtype(0));
}

Terms matmul_gradient(Backward& node) {
  const Term a = node.input(0);
  const Term b = node.input(1);
  if (node.node.has_sparse_values() && a.rank() == 2 && b.rank() == 2)
    return dot_gradient(node, {});
  Term dy = node.gradient();
  if (b.rank() == 2) {
    return {emit(ops::MatMul{}, {dy, flipped(b, 2)}),
            emit(ops::Gemm{.trans_a = true}, {a.as_rows(), dy.as_rows()})};
  }
  const Term left = a.rank() == 1 ? a.unsqueezed({0}) : a;
  const Term right = b.rank() == 1 ? b.unsqueezed({1}) : b;
  if (b.rank() == 1) dy = dy.unsqueezed({-1});
  if (a.rank() == 1) dy = dy.unsqueezed({-2});
  const Term of_left = emit(ops::MatMul{}, {dy, flipped(right, right.rank())});
  const Term of_right = emit(ops::MatMul{}, {flipped(left, left.rank()), dy}).summed_like(right);
  return {of_left.summed_like(a), b.rank() == 1 ? of_right.reshaped_like(b) : of_right};
}

}  // namespace

Shape matrix_shape(const Inference& node, std::size_t input, bool is_transposed) {
  node.require_rank(input, 2, 2);
  const Shape& shape = node.shape(input);
  return is_transposed ? Shape{shape[1], shape[0]} : shape;
}

Shape matmul_shape(const Shape& a, const Shape& b) {
  require(a.rank() > 0 && b.rank() > 0, "a scalar cannot be multiplied as a matrix");
  const auto batch = [](const Shape& shape) {
    return shape.slice(0, std::max<std::size_t>(shape.rank(), 2) - 2);
  };
  unify(a.back(), b[batch(b).rank()], "the columns of the left matrix and the rows of the right");
  Shape shape = broadcast(batch(a), batch(b));
  if (a.rank() > 1) shape.push_back(a[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.back());
  return shape;
}

void define_products(OpRegistry& registry) {
  registry.define<ops::MatMul>("MatMul", "The matrix product, as NumPy's `A @ B`.")
      .input("A", dtypes::numbers, "The left matrices.")
      .input("B", like(0), "The right matrices.")
      .output("Y")
      .shapes(
          [](Inference& node) { node.set_shape(0, matmul_shape(node.shape(0), node.shape(1))); })
      .storage([](Inference& node) {
        return has_sparse_matrices(node) && dot_storage(node, {.dense_result = true});
      })
      .gradient(matmul_gradient)
      .traits({.strided = true});

  registry.define<ops::Gemm>("Gemm", "`alpha * A @ B + beta * C`, for two matrices.")
      .input("A", dtypes::numbers, "The left matrix.")
      .input("B", like(0), "The right matrix.")
      .optional_input("C", like(0), "An addend, which is broadcast.")
      .attribute("alpha", &ops::Gemm::alpha, "The factor of the product.")
      .attribute("beta", &ops::Gemm::beta, "The factor of `C`.")
      .attribute("transA", &ops::Gemm::trans_a, "Whether `A` is transposed first.")
      .attribute("transB", &ops::Gemm::trans_b, "Whether `B` is transposed first.")
      .output("Y")
      .shapes(gemm_shape)
      .gradient(gemm_gradient)
      .traits({.strided = true});
}

}  // namespace troupe::ir
