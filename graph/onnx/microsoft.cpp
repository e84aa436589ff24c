// ONNX Runtime's own operators, as its optimiser and its quantiser write them.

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
