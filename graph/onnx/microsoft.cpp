// ONNX Runtime's own operators, as its optimiser and its quantiser write them.

#include "graph/ir/dims.hpp"
#include "graph/onnx/formulas.hpp"

namespace troupe::onnx_import {
namespace {

Term plus(Term x, Term bias) { return bias ? x + bias : x; }

template <ops::Gelu::Approximate form>
Terms biased_gelu(NodeDraft& node) {
  return {emit(ops::Gelu{form}, {plus(node.term(0), node.optional_term(1))})};
}

Terms quick_gelu(NodeDraft& node) {
  const Term x = node.term(0);
  return {x * emit(ops::Sigmoid{}, {x * node.take<float>("alpha").value_or(1.702F)})};
}

float take_epsilon(NodeDraft& node) { return node.take<float>("epsilon").value_or(1e-12F); }

Terms skip_layer_norm(NodeDraft& node) {
  const Term sum = plus(node.term(0), node.optional_term(4)) + node.term(1);
  return {emit(ops::LayerNormalization{-1, take_epsilon(node)},
               {sum, node.term(2), node.optional_term(3)}),
          {},
          {},
          sum};
}

Terms skip_rms_norm(NodeDraft& node) {
  const Term sum = plus(node.term(0), node.optional_term(3)) + node.term(1);
  return {emit(ops::RMSNormalization{-1, take_epsilon(node)}, {sum, node.term(2)}), {}, {}, sum};
}

Terms embed_layer_norm(NodeDraft& node) {
  // It only says whether the second output is wanted.
  node.take<std::int64_t>("mask_index_type");
  const Term ids = node.term(0);
  const Term positions = node.optional_term(8) ? node.term(8) : ids.length(1).counted();
  Term sum = node.term(2).picked(0, ids) + node.term(3).picked(0, positions);
  // The table of segments may come without any ids to look up.
  node.inputs.optional(4);
  if (node.optional_term(1)) sum = sum + node.term(4).picked(0, node.term(1));
  const Term mask = node.optional_term(7) ? node.term(7) : ids.zeros();
  return {emit(ops::LayerNormalization{-1, take_epsilon(node)}, {sum, node.term(5), node.term(6)}),
          equals(mask, 1).as(DType::int32).summed({1}).squeezed({1}), sum};
}

Terms fused_product(NodeDraft& node) {
  node.take_only("transBatchA", 0);
  node.take_only("transBatchB", 0);
  const auto operand = [&](std::size_t index, const char* flag) {
    const Term x = node.term(index);
    return node.take_flag(flag) && x.rank() > 1 ? emit(ops::Einsum{"...ij->...ji"}, {x}) : x;
  };
  const Term a = operand(0, "transA");
  return {matmul(a, operand(1, "transB")) * node.take<float>("alpha").value_or(1)};
}

/// The weights of a MatMulNBits, which are [columns, blocks, bytes].
struct BlockedWeights {
  /// As [rows, columns].
  Tensor operator()() const {
    const Tensor codes = packed->load();
    const Tensor steps = scales->load().cast(DType::float32);
    const Tensor stored = zeros ? zeros->load() : Tensor();
    const Tensor given =
        stored && is_floating(stored.dtype()) ? stored.cast(DType::float32) : Tensor();
    const auto code = [&](const Tensor& of, std::int64_t column, std::int64_t index) {
      const std::uint8_t byte =
          of.values<std::uint8_t>()[of.size() / columns * column + index * bits / 8];
      return static_cast<float>(byte >> (index * bits % 8) & ((1 << bits) - 1));
    };
    Tensor weights = Tensor::uninitialized(DType::float32, {rows, columns});
    const std::span<float> values = weights.edit<float>();
    for (std::int64_t block = 0; block < blocks() * columns; ++block) {
      const auto [column, number] = std::div(block, blocks());
      const float zero = given    ? given.values<float>()[block]
                         : stored ? code(stored, column, number)
                                  : static_cast<float>(1 << (bits - 1));
      const float step = steps.values<float>()[block];
      for (std::int64_t row = number * block_size; row < std::min(rows, (number + 1) * block_size);
           ++row) {
        values[row * columns + column] = (code(codes, column, row) - zero) * step;
      }
    }
    return weights.cast(scales->dtype());
  }

  std::int64_t blocks() const { return (rows - 1) / block_size + 1; }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t bits;
  std::int64_t block_size;
  ir::ConstantPtr packed;
  ir::ConstantPtr scales;
  ir::ConstantPtr zeros;
};

Terms blocked_product(NodeDraft& node) {
  // It allows less precision than this has.
  node.take<std::int64_t>("accuracy_level");
  if (node.optional_term(4)) fail(ErrorCode::unsupported, "g_idx is not supported");
  const auto fixed = [&](Term term) {
    if (term && !term.edge()->constant)
      fail(ErrorCode::unsupported, "its weights must be constants");
    return term ? term.edge()->constant : nullptr;
  };
  const BlockedWeights weights{node.take_count("K"),
                               node.take_count("N"),
                               node.take<std::int64_t>("bits").value_or(4),
                               node.take_count("block_size"),
                               fixed(node.term(1)),
                               fixed(node.term(2)),
                               fixed(node.optional_term(3))};
  require(
      (weights.bits == 2 || weights.bits == 4 || weights.bits == 8) && weights.block_size % 8 == 0,
      "bits must be 2, 4 or 8, and block_size a multiple of 8");
  const auto require_size = [&](const ir::ConstantPtr& given, bool is_packed, std::int64_t each) {
    const std::int64_t count = ir::multiply_dims(
        weights.columns, is_packed ? (ir::multiply_dims(each, weights.bits) - 1) / 8 + 1 : each);
    require(given->shape().element_count() == count &&
                (is_packed ? given->dtype() == DType::uint8 : is_floating(given->dtype())),
            "{}{} does not fit K, N, bits and block_size", given->dtype(), given->shape());
  };
  require_size(weights.packed, true, ir::multiply_dims(weights.blocks(), weights.block_size));
  require_size(weights.scales, false, weights.blocks());
  if (weights.zeros)
    require_size(weights.zeros, !is_floating(weights.zeros->dtype()), weights.blocks());
  const Term matrix = node.pen(node.graph.add_constant(std::make_shared<ir::Constant>(
      weights.scales->dtype(), Shape{weights.rows, weights.columns}, weights)));
  return {plus(matmul(node.term(0), matrix), node.optional_term(5))};
}

Term scaled_product(Term a, Term b, Term scale, const Terms& zeros, Term bias) {
  return plus(emit(ops::MatMulInteger{}, {a, b, zeros[0], zeros[1]}).as(scale.dtype()) * scale,
              bias);
}

Terms integer_product_to_float(NodeDraft& node) {
  return {scaled_product(node.term(0), node.term(1), node.term(2) * node.term(3),
                         {node.optional_term(4), node.optional_term(5)}, node.optional_term(6))};
}

Terms dynamically_quantized_product(NodeDraft& node) {
  const Terms a = emit(ops::DynamicQuantizeLinear{}, {node.term(0)}, 3);
  return {scaled_product(a[0], node.term(1), a[1] * node.term(2), {a[2], node.optional_term(3)},
                         node.optional_term(4))};
}

/// An operator between DequantizeLinear and QuantizeLinear, whose inputs all come first.
template <class Op, std::size_t operands>
Terms on_quantized(NodeDraft& node) {
  if constexpr (std::is_same_v<Op, ops::GlobalAveragePool>) node.take_only("channels_last", 0);
  Terms reals;
  for (std::size_t first = 0; first < 3 * operands; first += 3) {
    reals.push_back(emit(ops::DequantizeLinear{},
                         {node.term(first), node.term(first + 1), node.optional_term(first + 2)}));
  }
  return {emit(ops::QuantizeLinear{.output_dtype = node.term(0).dtype()},
               {emit(Op{}, reals), node.term(3 * operands), node.optional_term(3 * operands + 1)})};
}

Terms quantized_gemm(NodeDraft& node) {
  const float alpha = node.take<float>("alpha").value_or(1);
  const ops::Gemm op{alpha, alpha, node.take_flag("transA"), node.take_flag("transB")};
  const auto reals = [&](std::size_t first, std::int64_t axis) {
    return emit(ops::DequantizeLinear{axis},
                {node.term(first), node.term(first + 1), node.term(first + 2)});
  };
  const Term bias = node.optional_term(6);
  const Term y = emit(op, {reals(0, 0), reals(3, op.trans_b ? 0 : 1),
                           bias ? bias.as(DType::float32) * (node.term(1) * node.term(4)) : bias});
  return {node.optional_term(7)
              ? emit(ops::QuantizeLinear{}, {y, node.term(7), node.optional_term(8)})
              : y};
}

}  // namespace

void add_microsoft_formulas(Formulas& formulas) {
  using Form = ops::Gelu::Approximate;
  formulas.insert({
      {"com.microsoft.BiasGelu", biased_gelu<Form::none>},
      {"com.microsoft.DynamicQuantizeMatMul", dynamically_quantized_product},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", biased_gelu<Form::tanh>},
      {"com.microsoft.FusedMatMul", fused_product},
      {"com.microsoft.Gelu", biased_gelu<Form::none>},
      {"com.microsoft.MatMulIntegerToFloat", integer_product_to_float},
      {"com.microsoft.MatMulNBits", blocked_product},
      {"com.microsoft.QGemm", quantized_gemm},
      {"com.microsoft.QLinearAdd", on_quantized<ops::Add, 2>},
      {"com.microsoft.QLinearGlobalAveragePool", on_quantized<ops::GlobalAveragePool, 1>},
      {"com.microsoft.QLinearMul", on_quantized<ops::Mul, 2>},
      {"com.microsoft.QLinearSigmoid", on_quantized<ops::Sigmoid, 1>},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
  });
}

}  // namespace troupe::onnx_import
