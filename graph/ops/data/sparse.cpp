#include "messaging/tensor/sparse.hpp"
#include "graph/ops/family.hpp"
#include "graph/ops/math/products.hpp"

namespace troupe::ir {
namespace {

void assemble_shape(Inference& node) {
  given_shape(node);
  if (const auto& shape = node.outputs()[0].shape) {
    require_storable(node.has(2) ? Storage::csr : Storage::row_sparse, *shape);
  }
}

bool assemble_storage(Inference& node) {
  node.set_storage(0, node.has(2) ? Storage::csr : Storage::row_sparse);
  return !node.has_sparse_input();
}

bool cast_storage(Inference& node) {
  const Storage from = node.storage(0);
  const Storage to = node.op<ops::CastStorage>().stype;
  require(from == to || from == Storage::dense || to == Storage::dense,
          "{} cannot be cast to {} except by way of dense", from, to);
  node.set_storage(0, to);
  return true;
}

bool retain_storage(Inference& node) {
  require(node.storage(0) == Storage::row_sparse && node.storage(1) == Storage::dense,
          "data must be row_sparse and indices dense, but they are {} and {}", node.storage(0),
          node.storage(1));
  node.set_storage(0, Storage::row_sparse);
  return true;
}

Terms retain_gradient(Backward& node) {
  Term dy = node.stored_gradient();
  const Term rows = node.input(1);
  if (dy.type().kind == Value::Kind::row_sparse) return {emit(ops::SparseRetain{}, {dy, rows})};
  dy = emit(ops::Embedding{}, {rows, dy.dense()});
  return {emit(ops::EmbeddingGradient{}, {dy, rows, node.input().shape()})};
}

void dot_shape(Inference& node) {
  const auto& op = node.op<ops::Dot>();
  node.set_shape(0, matmul_shape(matrix_shape(node, 0, op.transpose_a),
                                 matrix_shape(node, 1, op.transpose_b)));
}

void embedding_shape(Inference& node) {
  node.require_rank(1, 1, Shape::max_rank);
  require(node.shape(1)[0] != 0 || node.shape(0).element_count() <= 0, "the table has no rows");
  node.set_shape(0, node.shape(0).concat(node.shape(1).slice(1)));
}

Terms embedding_gradient(Backward& node) {
  const Term table = node.input(1);
  if (node.op<ops::Embedding>().sparse_grad || is_sparse(table.type().kind)) {
    return {{}, emit(ops::EmbeddingGradient{}, {node.gradient(), node.input(0), table.shape()})};
  }
  const Term ids = node.input(0).as(DType::int64);
  const Term last = emit(ops::Gather{}, {table.shape(), ids.number(0)}) - 1;
  const Term rows = ids.clipped(0, last).unsqueezed({-1});
  return {
      {},
      emit(ops::ScatterND{ops::ScatterND::Reduction::add}, {table.zeros(), rows, node.gradient()})};
}

void embedding_gradient_shape(Inference& node) {
  given_shape(node);
  const std::optional<Shape>& table = node.outputs()[0].shape;
  if (!table) return;
  require_storable(Storage::row_sparse, *table);
  // A loop that never ran gives stacks that know nothing of their shapes.
  if (node.shape(1).element_count() <= 0) return;
  require((*table)[0] != 0, "the table has no rows");
  require(can_agree(node.shape(0), node.shape(1).concat(table->slice(1))),
          "dy is {}, which does not fit the ids and the table", node.shape(0));
}

}  // namespace

bool dot_storage(Inference& node, const ops::Dot& op) {
  using enum Storage;
  if (node.storage(0) == csr && node.storage(1) != csr && !op.transpose_b) {
    node.set_storage(0, op.transpose_a && !op.dense_result ? row_sparse : dense);
    return true;
  }
  if (node.storage(0) != dense || node.storage(1) != csr || op.transpose_a) return false;
  node.set_storage(0, op.dense_result ? dense : csr);
  return op.dense_result || !op.transpose_b;
}

Terms dot_gradient(Backward& node, const ops::Dot& op) {
  const Term a = node.input(0);
  const Term b = node.input(1);
  const Term dy = node.gradient();
  const bool flips_a = op.transpose_a;
  const bool flips_b = op.transpose_b;
  return {flips_a ? emit(ops::Dot{flips_b, true, true}, {b, dy})
                  : emit(ops::Dot{false, !flips_b, true}, {dy, b}),
          flips_b ? emit(ops::Dot{true, flips_a, true}, {dy, a})
                  : emit(ops::Dot{!flips_a, false, false}, {a, dy})};
}

void define_sparse(OpRegistry& registry) {
  registry
      .define<ops::AssembleSparse>(
          "AssembleSparse", "A csr tensor from its parts, or with no `indptr` a row_sparse one.")
      .input("data", dtypes::sparse, "The elements or the rows that are stored.")
      .input("indices", dtypes::indices, "Their columns, or their rows.")
      .optional_input("indptr", dtypes::indices,
                      "Where each row starts, and then where the last ends.")
      .settings()
      .input("shape", dtypes::int64, "The dimensions of the result.")
      .output("output")
      .shapes(assemble_shape)
      .storage(assemble_storage)
      .traits({.moves_elements = true, .is_not_onnx = true});
  registry.define<ops::CastStorage>("CastStorage", "Converts between dense and sparse storage.")
      .input("data", dtypes::sparse, "The tensor. A sparse result leaves out its zeros.")
      .attribute("stype", &ops::CastStorage::stype, "The storage.",
                 {"default", "row_sparse", "csr"})
      .required()
      .output("output")
      .shapes([](Inference& node) {
        require_storable(node.op<ops::CastStorage>().stype, node.shape(0));
        same_shape(node);
      })
      .storage(cast_storage)
      .gradient([](Backward& node) { return Terms{node.stored_gradient()}; })
      .traits({.moves_elements = true, .is_not_onnx = true});
  registry.define<ops::SparseRetain>("SparseRetain", "Keeps some rows of a row_sparse tensor.")
      .input("data", dtypes::sparse, "A row_sparse tensor.")
      .input("indices", dtypes::indices, "The rows, strictly ascending.")
      .output("output")
      .shapes([](Inference& node) {
        node.require_rank(1, 1, 1);
        same_shape(node);
      })
      .storage(retain_storage)
      .gradient(retain_gradient)
      .traits({.moves_elements = true, .is_not_onnx = true});
  registry.define<ops::Dot>("Dot", "The product of two matrices, of which one may be csr.")
      .input("A", dtypes::floats, "The left matrix.")
      .input("B", like(0), "The right matrix. Beside a csr one it may be row_sparse.")
      .attribute("transpose_a", &ops::Dot::transpose_a, "Whether `A` is transposed first.")
      .attribute("transpose_b", &ops::Dot::transpose_b, "Whether `B` is transposed first.")
      .attribute("dense_result", &ops::Dot::dense_result, "Whether the result is always dense.")
      .output("Y")
      .shapes(dot_shape)
      .storage([](Inference& node) { return dot_storage(node, node.op<ops::Dot>()); })
      .gradient([](Backward& node) { return dot_gradient(node, node.op<ops::Dot>()); })
      .traits({.is_not_onnx = true});
  registry.define<ops::Embedding>("Embedding", "Looks up a row of `weight` for each id.")
      .input("data", dtypes::numbers, "The ids. They are clamped to a dense table.")
      .input("weight", dtypes::floats, "The table, dense or row_sparse.")
      .attribute("sparse_grad", &ops::Embedding::sparse_grad,
                 "Whether the gradient of the table is row_sparse.")
      .output("output", like(1))
      .shapes(embedding_shape)
      .storage([](Inference& node) {
        return node.storage(0) == Storage::dense && node.storage(1) != Storage::csr;
      })
      .gradient(embedding_gradient)
      .traits({.moves_elements = true, .is_not_onnx = true});
  registry.define<ops::EmbeddingGradient>("EmbeddingGradient", "The sum of `dy` for each id.")
      .input("dy", dtypes::floats)
      .input("ids", dtypes::numbers)
      .settings()
      .input("shape", dtypes::int64)
      .output("gradient")
      .shapes(embedding_gradient_shape)
      .storage([](Inference& node) {
        node.set_storage(0, Storage::row_sparse);
        return !node.has_sparse_input();
      })
      .traits({.internal = true});
}

}  // namespace troupe::ir
