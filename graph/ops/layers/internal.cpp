#include "graph/ir/internal_ops.hpp"

#include "graph/ops/family.hpp"
#include "graph/ops/layers/windows.hpp"
#include "graph/ops/math/products.hpp"

namespace troupe::ir {
namespace {

void set_with_residual(Inference& node, const Shape& product) {
  node.set_shape(
      0, node.has(residual_input) ? broadcast(product, node.shape(residual_input)) : product);
}

void fused_conv_shape(Inference& node) {
  set_with_residual(node, conv_shape(node.op<ops::FusedConv>().conv, node));
}

/// The declaration cannot name the operands of the earlier stages, so they are checked here.
DType conv_chain_dtype(const Inference& node) {
  const auto& chain = node.op<ops::ConvChain>();
  require(!chain.stages.empty() && node.input_count() <= ops::ConvChain::first_extra_input +
                                                             2 * (chain.stages.size() - 1),
          "it has {} inputs for {} stages", node.input_count(), chain.stages.size());
  for (std::size_t stage = 0; stage < chain.stages.size(); ++stage) {
    const std::size_t weights = chain.weights_input(stage);
    const std::size_t bias = chain.bias_input(stage);
    require(node.has(weights) && node.type(weights).shape && node.rank(weights) == 4,
            "stage {} has no filters", stage);
    require(!node.has(bias) || !node.type(bias).shape || node.rank(bias) < 4,
            "stage {} has filters for its bias", stage);
  }
  return chain.dtype;
}

void conv_chain_shape(Inference& node) {
  const auto& chain = node.op<ops::ConvChain>();
  Shape shape = node.shape(0);
  for (std::size_t stage = 0; stage < chain.stages.size(); ++stage)
    shape = conv_shape(chain.stages[stage].conv, node, shape, chain.weights_input(stage));
  set_with_residual(node, shape);
}

void fused_matmul_shape(Inference& node) {
  node.require_rank(1, 2, 2);
  Shape weights = node.shape(1);
  if (node.op<ops::FusedMatMul>().weights_transposed) std::swap(weights[0], weights[1]);
  if (node.has(bias_input)) {
    const Shape& bias = node.shape(bias_input);
    unify(bias.element_count(), weights[1], "the elements of the bias and the columns");
    unify(bias.rank() > 0 ? bias.back() : 1, weights[1], "the columns of the bias and the weights");
  }
  set_with_residual(node, matmul_shape(node.shape(0), weights));
}

void check_quantizers(const Inference& node) {
  const std::int64_t filters = node.shape(1)[0];
  for (const std::size_t input : {bias_input, late_bias_input}) {
    if (node.has(input)) unify(node.shape(input).element_count(), filters, "the biases");
  }
  require(node.has(scale_input), "it has no scale");
  if (node.shape(scale_input).element_count() != 1) {
    unify(node.shape(scale_input).element_count(), filters, "the scales and the filters");
  }
  for (const std::size_t input : {x_zero_input, y_scale_input, y_zero_input, sums_scale_input,
                                  sums_zero_input, residual_scale_input, residual_zero_input}) {
    if (node.has(input)) node.require_scalar(input);
  }
}

void quantized_conv_shape(Inference& node) {
  node.require_rank(1, 3, 5);
  check_quantizers(node);
  set_with_residual(node, conv_shape(node.op<ops::QuantizedConv>().conv, node));
}

void quantized_matmul_shape(Inference& node) {
  node.require_rank(1, 2, 2);
  check_quantizers(node);
  set_with_residual(node, matmul_shape(node.shape(0), {node.shape(1)[1], node.shape(1)[0]}));
}

DType quantized_product_dtype(const Inference& node) {
  return node.has(y_scale_input) ? DType::uint8 : DType::float32;
}

DType fused_batch_norm_dtype(const Inference& node) { return node.op<ops::FusedBatchNorm>().dtype; }

void fused_batch_norm_shape(Inference& node) {
  constexpr std::size_t first = ops::FusedBatchNorm::first_part;
  node.require_rank(first, 3, Shape::max_rank);
  Shape shape = node.shape(first);
  for (std::size_t input = first + 1; input < node.input_count(); ++input) {
    node.require_rank(input, shape.rank(), shape.rank());
    for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t dim = node.shape(input)[axis];
      shape[axis] =
          axis == 1 ? add_dims(shape[1], dim) : unify(shape[axis], dim, "the sizes of the parts");
    }
  }
  shape[1] = unify(shape[1], node.shape(0).element_count(), "the channels and their scales");
  node.set_shape(0, shape);
}

void attention_shape(Inference& node) {
  for (std::size_t input = 0; input < 3; ++input) node.require_rank(input, 2, Shape::max_rank);
  Shape scores = matmul_shape(node.shape(0), node.shape(1));
  if (node.has(3)) scores = broadcast(scores, node.shape(3));
  node.set_shape(0, matmul_shape(scores, node.shape(2)));
}

DType last_step_dtype(const Inference& node) {
  return node.op<ops::FusedElementwise>().steps.back().dtype;
}

template <class Op>
Declaration with_activation(Declaration op) {
  const ops::Activation& activation = op.defaults<Op>().activation;
  return op
      .attribute_at("activation", &activation.kind, "The function that comes last.",
                    {"none", "Relu", "Clip", "LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid",
                     "Swish", "Tanh", "Gelu", "Gelu by tanh"})
      .attribute_at("alpha", &activation.alpha, "Its first parameter.")
      .attribute_at("beta", &activation.beta, "Its second parameter.");
}

template <class Op>
Declaration product_of_bytes(Declaration op) {
  return with_activation<Op>(op)
      .input("X", DType::uint8)
      .input("W", DType::int8)
      .optional_input("bias", DType::float32)
      .optional_input("residual", DTypeSet{DType::float32, DType::uint8})
      .optional_input("scale", DType::float32)
      .optional_input("x_zero_point", DType::uint8)
      .optional_input("y_scale", DType::float32)
      .optional_input("y_zero_point", DType::uint8)
      .optional_input("sums_scale", DType::float32)
      .optional_input("sums_zero_point", DType::uint8)
      .optional_input("late_bias", DType::float32)
      .optional_input("residual_scale", DType::float32)
      .optional_input("residual_zero_point", DType::uint8)
      .output("Y", DTypeRule(quantized_product_dtype));
}

template <class Op>
Declaration fused_product(Declaration op) {
  return with_activation<Op>(op)
      .input("X", dtypes::floats)
      .input("W", like(0))
      .optional_input("bias", like(0))
      .optional_input("residual", like(0))
      .output("Y");
}

}  // namespace

void define_internal(OpRegistry& registry) {
  with_conv_attributes<ops::FusedConv>(
      fused_product<ops::FusedConv>(
          registry.define<ops::FusedConv>("FusedConv", "Conv and what follows it.")))
      .shapes(fused_conv_shape)
      .traits({.strided = true, .channels_last = true, .internal = true});

  registry.define<ops::ConvChain>("ConvChain", "FusedConvs in a row.")
      .input("X", DTypeSet{DType::float32, DType::bfloat16})
      .input("W", DType::float32)
      .optional_input("bias", like(1))
      .optional_input("residual", DTypeSet{DType::float32, DType::bfloat16})
      .remaining_inputs("earlier")
      .output("Y", DTypeRule(conv_chain_dtype))
      .shapes(conv_chain_shape)
      .traits({.strided = true,
               .channels_last = true,
               .reads_halves = true,
               .internal = true,
               .is_local = true});

  fused_product<ops::FusedMatMul>(
      registry.define<ops::FusedMatMul>("FusedMatMul", "MatMul and what follows it."))
      .attribute("transB", &ops::FusedMatMul::weights_transposed, "As in Gemm.")
      .shapes(fused_matmul_shape)
      .traits({.internal = true});

  // These two are made for one CPU's instructions.
  with_conv_attributes<ops::QuantizedConv>(
      product_of_bytes<ops::QuantizedConv>(
          registry.define<ops::QuantizedConv>("QuantizedConv", "FusedConv of bytes.")))
      .shapes(quantized_conv_shape)
      .traits({.strided = true, .channels_last = true, .internal = true, .is_local = true});

  product_of_bytes<ops::QuantizedMatMul>(
      registry.define<ops::QuantizedMatMul>("QuantizedMatMul", "FusedMatMul of bytes."))
      .shapes(quantized_matmul_shape)
      .traits({.internal = true, .is_local = true});

  registry.define<ops::ByteTable>("ByteTable", "Any function from bytes to bytes.")
      .input("X", DType::uint8)
      .input("table", like(0))
      .output("Y")
      .shapes([](Inference& node) {
        unify(node.shape(1).element_count(), 256, "the entries of the table and the bytes");
        same_shape(node);
      })
      .traits({.strided = true, .keeps_layout = true, .internal = true, .is_local = true});

  registry.define<ops::FusedAttention>("FusedAttention", "Scaled dot-product attention.")
      .input("query", dtypes::floats)
      .input("key", like(0))
      .input("value", like(0))
      .optional_input("mask", like(0))
      .attribute("scale", &ops::FusedAttention::scale, "The factor of the scores.")
      .attribute("nan_as_zero", &ops::FusedAttention::nan_as_zero,
                 "Whether a wholly masked row gives zeros.")
      .attribute("mask_fills", &ops::FusedAttention::mask_fills,
                 "Whether the mask replaces scores, rather than being added.")
      .output("Y")
      .shapes(attention_shape)
      .traits({.strided = true, .internal = true});

  with_activation<ops::GatedActivation>(
      registry.define<ops::GatedActivation>("GatedActivation", "An activation times a factor."))
      .input("X", DType::float32)
      .input("factor", like(0))
      .output("Y")
      .shapes(broadcast_shape)
      .traits({.elementwise = true, .strided = true, .internal = true, .is_local = true});

  with_activation<ops::FusedBatchNorm>(
      registry.define<ops::FusedBatchNorm>("FusedBatchNorm",
                                           "BatchNormalization and what is around it."))
      .input("scale", DType::float32)
      .input("shift", like(0))
      .remaining_inputs("parts")
      .output("Y", DTypeRule(fused_batch_norm_dtype))
      .shapes(fused_batch_norm_shape)
      .traits({.strided = true, .internal = true, .is_local = true});

  registry.define<ops::PackedGather>("PackedGather", "Gather from the weights of a product.")
      .input("table", DType::float32)
      .input("indices", dtypes::indices)
      .output("Y")
      .shapes([](Inference& node) { node.set_shape(0, node.shape(1).concat({node.shape(0)[1]})); })
      .traits({.internal = true, .is_local = true});

  registry.define<ops::FusedElementwise>("FusedElementwise", "A chain of elementwise operators.")
      .remaining_inputs("operand")
      .output("Y", DTypeRule(last_step_dtype))
      .shapes(broadcast_shape)
      .traits({.strided = true, .keeps_layout = true, .internal = true, .is_local = true});

  registry.define<ops::Relayout>("Relayout", "Moves the channels innermost in memory, or back.")
      .input("X", dtypes::addressable)
      .attribute("channels_last", &ops::Relayout::channels_last, "Which of the two it does.")
      .output("Y")
      .shapes([](Inference& node) {
        node.require_rank(0, 2, Shape::max_rank);
        same_shape(node);
      })
      .traits({.strided = true, .moves_elements = true, .internal = true});

  registry.define<ops::Transfer>("Transfer", "Copies between the host and an accelerator.")
      .input("X", dtypes::all)
      .output("Y")
      .types([](Inference& node) { node.set_type(0, node.type(0)); })
      .traits({.strided = true, .internal = true, .is_local = true});

  registry.define<ops::Unsupported>("Unsupported", "A node that Troupe cannot run.")
      .remaining_inputs("inputs")
      .remaining_outputs("outputs")
      .types([](Inference& /*node*/) {})
      .traits({.effectful = true, .internal = true, .is_local = true});
}

}  // namespace troupe::ir
