#include "graph/ops/products.hpp"

#include "graph/ops/family.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::ir {
namespace {

void gemm_shape(Inference& node) {
  const auto matrix = [&](std::size_t input, bool transposed) {
    node.require_rank(input, 2, 2);
    const Shape& shape = node.shape(input);
    return transposed ? Shape{shape[1], shape[0]} : shape;
  };
  const auto& op = node.op<ops::Gemm>();
  const Shape product = matmul_shape(matrix(0, op.trans_a), matrix(1, op.trans_b));
  if (node.has(2)) require_broadcasts_to(node.shape(2), product);
  node.set_shape(0, product);
}

}  // namespace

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
      .traits({.strided = true});
}

}  // namespace troupe::ir
