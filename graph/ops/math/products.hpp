#pragma once

#include "graph/ir/inference.hpp"
#include "troupe/ops/sparse.hpp"

namespace troupe::ir {

/// The shape of NumPy's `a @ b`.
Shape matmul_shape(const Shape& a, const Shape& b);
/// That of an input which must be a matrix.
Shape matrix_shape(const Inference& node, std::size_t input, bool is_transposed);

// The rules of Dot, which MatMul follows for sparse matrices.
bool dot_storage(Inference& node, const ops::Dot& op);
std::vector<Term> dot_gradient(Backward& node, const ops::Dot& op);

}  // namespace troupe::ir
