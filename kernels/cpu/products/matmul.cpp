// The algorithms of MatMul, FusedMatMul and Gemm.

#include "graph/ops/math/products.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/onednn/packed_matrix.hpp"
#include "kernels/cpu/products/joint_product.hpp"
#include "kernels/cpu/products/multiplier.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/products/stored_weights.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

struct MatrixProduct {
  ops::FusedMatMul op;
  /// Whether the weights can be packed once, and the product can do the rest of the node's work.
  bool is_layer;
  /// What its engine would do with large weights.
  Packing packing;
  Engine engine;
};

Tensor flipped(const Tensor& matrix, bool flip) {
  return flip ? transposed(matrix, {1, 0}) : matrix;
}

Step prepare_matmul(const ops::FusedMatMul& op, Packing packing) {
  return [op, multiply = Multiplier(packing)](Call& call) mutable {
    Tensor product =
        multiply(call.context(), call.input(0), flipped(call.input(1), op.weights_transposed));
    if (call.has(bias_input)) {
      product =
          Arithmetic(call.context())(Formula::add, std::move(product), call.input(bias_input));
    }
    call.set_output(0, finish_product(call, std::move(product), op.activation));
  };
}

Step prepare_gemm(Packing packing) {
  return [multiply = Multiplier(packing)](Call& call) mutable {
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

Step prepare_packed(const Call& call, const PanelMatrix& weights, const ops::Activation& activation,
                    bool in_bytes = false) {
  return [&weights, in_bytes,
          epilogue = epilogue_for(call, weights.columns(), activation)](Call& each) {
    const Tensor x = contiguous(each.context(), each.input(0));
    epilogue.run(each, [&](const simd::Finish& finish) {
      weights.multiply(each.context(), x, finish, in_bytes);
    });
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

template <class Packed, PanelMatrix::Form... form>
Kernel packed_once(const MatrixProduct& product, Blueprint& blueprint) {
  const ops::FusedMatMul& op = product.op;
  const auto weights = blueprint.absorb_shared<Packed>(
      1, fmt::format("{}{}", typeid(Packed).name(), op.weights_transposed ? ", transposed" : ""),
      [&](const Tensor& matrix) {
        return std::make_shared<Packed>(blueprint.context(), flipped(matrix, op.weights_transposed),
                                        form...);
      });
  if constexpr (std::is_same_v<Packed, PanelMatrix>)
    blueprint.joint = joint_product(blueprint, weights, op.activation, false);
  return [weights, op](Call& call) { return prepare_packed(call, *weights, op.activation); };
}

ir::StoredMatrix stored_weights(const MatrixProduct& product, const Blueprint& blueprint) {
  return ir::StoredMatrix::of(blueprint.input(1)->constant, product.op.weights_transposed);
}

template <bool in_bytes, PanelMatrix::Form form = PanelMatrix::Form::floats>
Kernel packed_as_stored(const MatrixProduct& product, Blueprint& blueprint) {
  const auto weights = pack_as_stored(blueprint, 1, stored_weights(product, blueprint));
  if (weights->form() != form || (in_bytes && !simd::multiplies_bytes(weights->format())))
    return nullptr;
  blueprint.joint = joint_product(blueprint, weights, product.op.activation, in_bytes);
  return [weights, op = product.op](Call& call) {
    return prepare_packed(call, *weights, op.activation, in_bytes);
  };
}

template <Packing packing>
Kernel packed_per_call(const MatrixProduct& product, Blueprint& blueprint) {
  return [op = product.op, is_gemm = blueprint.node().op.is<ops::Gemm>()](Call& /*call*/) {
    return is_gemm ? prepare_gemm(packing) : prepare_matmul(op, packing);
  };
}

template <Packing packing>
bool prefers(const MatrixProduct& product, const Blueprint& /*blueprint*/) {
  return product.packing == packing;
}

template <Packing packing>
bool is_layer_on(const MatrixProduct& product, const Blueprint& /*blueprint*/) {
  return product.is_layer && product.packing == packing;
}

bool is_layer_of_pairs(const MatrixProduct& product, const Blueprint& blueprint) {
  return is_layer_on<Packing::panels>(product, blueprint) && wants_pairs(blueprint.context());
}

/// Codes stay small whatever the precision.
bool is_layer_of_codes(const MatrixProduct& product, const Blueprint& blueprint) {
  return product.is_layer && product.engine == Engine::simd &&
         stored_weights(product, blueprint).keeps_codes();
}

bool may_round_to_bytes(const MatrixProduct& product, const Blueprint& blueprint) {
  return is_layer_of_codes(product, blueprint) &&
         stored_weights(product, blueprint).quantized()->allows_int8;
}

bool is_layer_of_halves(const MatrixProduct& product, const Blueprint& blueprint) {
  return is_layer_on<Packing::panels>(product, blueprint) &&
         stored_weights(product, blueprint).constant->dtype() != DType::float32;
}

Verdict is_large(const MatrixProduct& /*product*/, const OperandTypes& operands) {
  return operands.are_float32() ? pays_to_pack(operands.shape(0), operands.shape(1)) : false;
}

constexpr auto product_algorithms = std::to_array<Algorithm<MatrixProduct>>({
    {"panels-codes-int8", may_round_to_bytes, nullptr, packed_as_stored<true>},
    {"panels-codes", is_layer_of_codes, nullptr, packed_as_stored<false>},
    {"onednn", is_layer_on<Packing::onednn>, nullptr, packed_once<onednn::PackedMatrix>},
    {"panels-bf16", is_layer_of_pairs, nullptr, packed_once<PanelMatrix, PanelMatrix::Form::pairs>},
    {"panels-halves", is_layer_of_halves, nullptr, packed_as_stored<false>},
    {"panels-triples", is_layer_on<Packing::panels>, nullptr,
     packed_as_stored<false, PanelMatrix::Form::triples>},
    {"panels", is_layer_on<Packing::panels>, nullptr, packed_as_stored<false>},
    {"onednn-per-call", prefers<Packing::onednn>, is_large, packed_per_call<Packing::onednn>},
    {"panels-per-call", prefers<Packing::panels>, is_large, packed_per_call<Packing::panels>},
    {"unpacked", nullptr, nullptr, packed_per_call<Packing::none>},
});

const Shape* packable_matrix(const Blueprint& blueprint) {
  const Shape* const weights = blueprint.packable_shape(1);
  return weights != nullptr && weights->rank() == 2 ? weights : nullptr;
}

template <class Op>
Kernel build_matmul(Blueprint& blueprint, Engine engine) {
  const MatrixProduct product{
      std::is_same_v<Op, ops::FusedMatMul> ? blueprint.op<ops::FusedMatMul>() : ops::FusedMatMul(),
      packable_matrix(blueprint) != nullptr, packing_for(engine, blueprint.context()), engine};
  return build_from(product_algorithms, product, blueprint);
}

/// Whether a Gemm only multiplies by constant weights, and adds a bias for each column.
bool is_plain_layer(const ops::Gemm& op, const Blueprint& blueprint) {
  const Shape* const weights = packable_matrix(blueprint);
  if (weights == nullptr || op.alpha != 1 || op.trans_a) return false;
  const ir::Edge* const bias = blueprint.input(2);
  const std::int64_t columns = (*weights)[op.trans_b ? 0 : 1];
  return bias == nullptr || (op.beta == 1 && (bias->type.shape == Shape{columns} ||
                                              bias->type.shape == Shape{1, columns}));
}

Kernel build_gemm(Blueprint& blueprint, Engine engine) {
  const auto& op = blueprint.op<ops::Gemm>();
  const MatrixProduct product{{op.trans_b},
                              is_plain_layer(op, blueprint),
                              packing_for(engine, blueprint.context()),
                              engine};
  return build_from(product_algorithms, product, blueprint);
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  add_for_engines<ops::MatMul>(registry, build_matmul<ops::MatMul>, {Engine::simd, Engine::onednn});
  add_for_engines<ops::FusedMatMul>(registry, build_matmul<ops::FusedMatMul>,
                                    {Engine::simd, Engine::onednn});
  add_for_engines<ops::Gemm>(registry, build_gemm, {Engine::simd, Engine::onednn});
}

}  // namespace troupe::kernels::cpu
