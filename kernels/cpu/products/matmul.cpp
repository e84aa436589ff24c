#include "graph/ops/math/products.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/onednn/packed_matrix.hpp"
#include "kernels/cpu/products/multiplier.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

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

Epilogue epilogue_for(const Call& call, std::int64_t columns, const ops::Activation& activation) {
  const Shape& x = call.input(0).shape();
  return Epilogue::of_matrices(call, x.slice(0, x.rank() - 1).concat({columns}), activation);
}

Step prepare_packed(const Call& call, const PanelMatrix& weights,
                    const ops::Activation& activation) {
  return [&weights, epilogue = epilogue_for(call, weights.columns(), activation)](Call& each) {
    const Tensor x = contiguous(each.context(), each.input(0));
    epilogue.run(each,
                 [&](const simd::Finish& finish) { weights.multiply(each.context(), x, finish); });
  };
}

Step prepare_packed(const Call& call, onednn::PackedMatrix& weights,
                    const ops::Activation& activation) {
  const Epilogue epilogue = epilogue_for(call, weights.shape()[1], activation);
  const onednn::PackedMatrix::Product product =
      weights.prepare(call.context(), call.input(0).size() / weights.shape()[0],
                      {call.has(bias_input), epilogue.accumulates()});
  return [product, epilogue](Call& each) {
    const Tensor x = contiguous(each.context(), each.input(0));
    epilogue.run_in_place(each, [&](const float* bias, void* y) {
      product.run(data_of<float>(x), bias, static_cast<float*>(y));
    });
  };
}

bool can_pack(const ir::Edge* weights, Engine engine) {
  return engine != Engine::native && weights != nullptr && weights->constant &&
         weights->type.dtype == DType::float32 && weights->constant->shape().rank() == 2 &&
         weights->constant->shape().element_count() > 0;
}

template <class Packed, class... Options>
Kernel build_packed(Blueprint& blueprint, const ops::FusedMatMul& op, std::string_view form,
                    Options... options) {
  const auto weights = blueprint.absorb_shared<Packed>(
      1, fmt::format("{}{}", form, op.weights_transposed ? ", transposed" : ""),
      [&](const Tensor& matrix) {
        return std::make_shared<Packed>(blueprint.context(), flipped(matrix, op.weights_transposed),
                                        options...);
      });
  return [weights, op](Call& call) { return prepare_packed(call, *weights, op.activation); };
}

Kernel build_product(Blueprint& blueprint, const ops::FusedMatMul& op, Engine engine) {
  if (!can_pack(blueprint.input(1), engine)) {
    return [op, engine](Call& /*call*/) { return prepare_unpacked(op, engine); };
  }
  if (engine == Engine::onednn || onednn::is_faster_reduced(blueprint.context()))
    return build_packed<onednn::PackedMatrix>(blueprint, op, "oneDNN's matrix");
  const std::int64_t depth = blueprint.input(1)->constant->shape()[op.weights_transposed ? 1 : 0];
  return build_packed<PanelMatrix>(blueprint, op, "panels",
                                   wants_pairs(blueprint.context()) && depth % 2 == 0);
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
  if (!can_pack(blueprint.input(1), engine) || op.alpha != 1 || op.trans_a) return general;
  const ir::Edge* const bias = blueprint.input(2);
  const std::int64_t columns = blueprint.input(1)->constant->shape()[op.trans_b ? 0 : 1];
  const bool is_layer =
      bias == nullptr || (op.beta == 1 && (bias->type.shape == Shape{columns} ||
                                           bias->type.shape == Shape{1, columns}));
  if (!is_layer) return general;
  return build_product(blueprint, {op.trans_b}, engine);
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  add_for_engines<ops::MatMul>(registry, build_matmul, {Engine::simd, Engine::onednn});
  add_for_engines<ops::FusedMatMul>(registry, build_fused_matmul, {Engine::simd, Engine::onednn});
  add_for_engines<ops::Gemm>(registry, build_gemm, {Engine::simd, Engine::onednn});
}

}  // namespace troupe::kernels::cpu
