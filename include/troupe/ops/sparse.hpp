#pragma once

#include "troupe/sparse.hpp"

// Operators that make and use sparse tensors. They are MXNet's, since ONNX has none.
namespace troupe::ops {

struct AssembleSparse {};
struct CastStorage {
  Storage stype = Storage::dense;
};
struct Dot {
  bool transpose_a = false;
  bool transpose_b = false;
  /// Whether the result is dense whatever the operands are.
  bool dense_result = false;
};
struct Embedding {
  /// Whether the gradient of the table is `row_sparse`.
  bool sparse_grad = false;
};
struct SparseRetain {};

}  // namespace troupe::ops
