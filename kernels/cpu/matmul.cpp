#include "graph/ops/products.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/products.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

Tensor flipped(const Tensor& matrix, bool flip) {
  return flip ? transposed(matrix, {1, 0}) : matrix;
}

Step prepare_unpacked(const ops::FusedMatMul& op, Engine engine) {
  return [op, multiply = Multiplier(engine)](Call& call) mutable {
    Tensor product =
        multiply(call.context(), call.input(0), flipped(call.input(1), op.weights_transposed));
    if (call.has(bias_input)) {
      product =
          Arithmetic(call.context())(Formula::add, std::move(product), call.input(bias_input));
    }
    call.set_output(0, finish_product(call, std::move(product), op.activation));
  };
}

Step prepare_gemm(Engine engine) {
  return [multiply = Multiplier(engine)](Call& call) mutable {
    const auto& op = call.op<ops::Gemm>();
    const Arithmetic math(call.context());
    const auto scaled = [&](Tensor x, float factor) {
      if (factor == 1) return x;
      const DType dtype = x.dtype();
      if (is_integer(dtype)) x = converted(call.context(), x, DType::float64);
      return converted(call.context(), math(Formula::mul, std::move(x), factor), dtype);
    };
    Tensor y = scaled(multiply(call.context(), flipped(call.input(0), op.trans_a),
                               flipped(call.input(1), op.trans_b)),
                      op.alpha);
    if (call.has(2) && op.beta != 0)
      y = math(Formula::add, std::move(y), scaled(call.input(2), op.beta));
    call.set_output(0, std::move(y));
  };
}

Step prepare_packed(const Call& call, PackedMatrix& weights, const ops::Activation& activation) {
  const Shape shape = ir::matmul_shape(call.input(0).shape(), weights.shape());
  // A residual that is larger than the product has to be added afterwards.
  const bool fuses = shape == call.output_shape();
  const PackedMatrix::Product product =
      weights.prepare(call.context(), shape.element_count() / shape.back(),
                      {call.has(bias_input), fuses && call.has(residual_input),
                       fuses ? activation : ops::Activation{}});

  return [product, shape, strides = row_major(shape), fuses, activation](Call& each) {
    const Tensor x = contiguous(each.context(), each.input(0));
    Tensor y =
        fuses ? product_destination(each, strides) : each.context().allocate(DType::float32, shape);
    const Tensor bias =
        each.has(bias_input) ? contiguous(each.context(), each.input(bias_input)) : Tensor();
    product.run(data_of<float>(x), bias ? data_of<float>(bias) : nullptr, data_of<float>(y));
    each.set_output(0, fuses ? std::move(y) : finish_product(each, std::move(y), activation));
  };
}

bool is_worth_packing(const ir::Edge* weights, Engine engine) {
  return engine == Engine::onednn && weights != nullptr && weights->constant &&
         PackedMatrix::is_worth_packing(weights->type.dtype, weights->constant->shape());
}

Kernel build_product(Blueprint& blueprint, const ops::FusedMatMul& op, Engine engine) {
  if (!is_worth_packing(blueprint.input(1), engine)) {
    return [op, engine](Call& /*call*/) { return prepare_unpacked(op, engine); };
  }
  const auto weights = blueprint.absorb_shared<PackedMatrix>(
      1, op.weights_transposed ? "transposed matrix" : "matrix", [&](const Tensor& matrix) {
        return std::make_shared<PackedMatrix>(blueprint.context(),
                                              flipped(matrix, op.weights_transposed));
      });
  return [weights, op](Call& call) { return prepare_packed(call, *weights, op.activation); };
}

Kernel build_matmul(Blueprint& blueprint, Engine engine) {
  return build_product(blueprint, {}, engine);
}

Kernel build_fused_matmul(Blueprint& blueprint, Engine engine) {
  return build_product(blueprint, blueprint.op<ops::FusedMatMul>(), engine);
}

Kernel build_gemm(Blueprint& blueprint, Engine engine) {
  const auto general = [engine](Call& /*call*/) { return prepare_gemm(engine); };
  const auto& op = blueprint.op<ops::Gemm>();
  if (!is_worth_packing(blueprint.input(1), engine) || op.alpha != 1 || op.trans_a) return general;
  const ir::Edge* const bias = blueprint.input(2);
  const std::int64_t columns = blueprint.input(1)->constant->shape()[op.trans_b ? 0 : 1];
  const bool is_layer =
      bias == nullptr || (op.beta == 1 && (bias->type.shape == Shape{columns} ||
                                           bias->type.shape == Shape{1, columns}));
  return is_layer ? build_product(blueprint, {op.trans_b}, engine) : general;
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  add_for_both_engines<ops::MatMul>(registry, build_matmul);
  add_for_both_engines<ops::FusedMatMul>(registry, build_fused_matmul);
  add_for_both_engines<ops::Gemm>(registry, build_gemm);
}

}  // namespace troupe::kernels::cpu
