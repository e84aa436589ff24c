#include "kernels/cpu/convolution/onednn_convolution.hpp"

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/onednn/weights.hpp"
#include "kernels/cpu/onednn/window.hpp"

namespace troupe::kernels::cpu {
namespace {

using onednn::Layout;

/// ONNX's weights as oneDNN names their axes: [groups,] outputs, inputs, kernel...
Layout weights_layout(const Convolution& conv, const Shape& weights) {
  Shape shape = grouped_filters(weights, conv.groups());
  Strides strides = row_major(shape);
  if (conv.op.is_transposed) {
    const std::size_t outputs = shape.rank() - weights.rank();
    std::swap(shape[outputs], shape[outputs + 1]);
    std::swap(strides[outputs], strides[outputs + 1]);
  }
  return onednn::layout_of(shape, strides);
}

/// What decides oneDNN's primitive, apart from the layout of the weights.
struct ConvRequest {
  /// Empty if oneDNN cannot do it.
  dnnl::primitive_desc describe(const Layout& packed) const {
    using onednn::dims_of;
    const ir::Geometry g = ir::conv_geometry(conv.op, input, weights);
    const Shape output = conv.product_shape(input, weights);
    const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) {
      return onednn::safe_for_strides(
          typename Primitive::primitive_desc(
              onednn::engine(context), dnnl::prop_kind::forward_inference, algorithm,
              onednn::channels_last_layout(input), packed,
              has_bias ? onednn::layout_of({output[1]}, {1}) : Layout(),
              onednn::channels_last_layout(output), dims_of(g.strides), onednn::gaps_of(g),
              dims_of(g.pad_before), dims_of(g.pad_after),
              onednn::product_attributes(context, accumulates), true),
          g);
    };
    return conv.op.is_transposed
               ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
               : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  }

  /// The same, for weights in the layout that oneDNN likes best.
  dnnl::primitive_desc describe() const {
    return describe(onednn::any_layout(Shape(weights_layout(conv, weights).get_dims())));
  }

  const Context& context;
  const Convolution& conv;
  Shape input;
  Shape weights;
  bool has_bias;
  bool accumulates;
};

/// `constant` is null for weights that come with each call.
Step prepare_primitive(const Convolution& conv, Call& call, onednn::SharedWeights* constant) {
  const Context& context = call.context();
  const Shape& input = call.input(0).shape();
  const Shape& weights = call.input(1).shape();
  Epilogue epilogue =
      Epilogue::of_images(call, conv.product_shape(input, weights), conv.activation);
  // oneDNN's SSE4.1 kernels crash on a residual whose pixels are not aligned.
  if (!onednn::has_instructions(dnnl::cpu_isa::avx2)) epilogue = epilogue.apart();
  const ConvRequest request{
      context, conv, input, weights, call.has(bias_input), epilogue.accumulates()};
  const auto choice = constant == nullptr
                          ? onednn::SharedWeights::Choice{request.describe(), nullptr}
                          : constant->choose(context, [&](const Layout& packed) {
                              return request.describe(packed);
                            });

  return [choice, epilogue, primitive = onednn::Primitive(context, choice.description),
          from = channels_last(input), plain = weights_layout(conv, weights)](Call& each) {
    const Context& device = each.context();
    const BufferRef packed = choice.weights
                                 ? choice.weights->buffer
                                 : onednn::Packed::from(device, device.memory,
                                                        data_of(contiguous(device, each.input(1))),
                                                        plain, choice.description.weights_desc(0))
                                       .buffer;
    const Tensor x = in_layout(device, each.input(0), from);
    epilogue.run_in_place(each, [&](const float* bias, void* y) {
      primitive.run({{DNNL_ARG_SRC, data_of(x)},
                     {DNNL_ARG_WEIGHTS, packed->data()},
                     {DNNL_ARG_BIAS, bias},
                     {DNNL_ARG_DST, y}});
    });
  };
}

/// A shape to pack the weights for, where the graph leaves dimensions open.
Shape typical_input(const Convolution& conv, const Type& input, const Shape& weights) {
  constexpr std::int64_t typical_length = 56;
  Shape shape = input.shape.value_or(Shape::filled(weights.rank(), dynamic));
  const ir::Geometry geometry = ir::conv_geometry(conv.op, shape, weights);
  shape[0] = std::max<std::int64_t>(shape[0], 1);
  shape[1] = conv.op.is_transposed ? weights[0] : weights[1] * conv.groups();
  for (std::size_t axis = 2; axis < shape.rank(); ++axis) {
    if (shape[axis] == dynamic) shape[axis] = std::max(typical_length, geometry.extent(axis - 2));
  }
  return shape;
}

}  // namespace

Kernel build_packed_on_onednn(const Convolution& conv, Blueprint& blueprint) {
  const Shape* const weights = blueprint.packable_shape(1);
  if (weights == nullptr) return nullptr;
  const Context& context = blueprint.context();
  dnnl::primitive_desc typical;
  try {
    // Where the input's rank is open, nothing has checked the attributes yet.
    ir::divide_dim(weights->rank() < 3 ? 0 : (*weights)[0], conv.groups(), "");
    const Shape input = typical_input(conv, blueprint.input(0)->type, *weights);
    const bool has_bias = blueprint.input(bias_input) != nullptr;
    const bool has_residual = blueprint.input(residual_input) != nullptr;
    typical = ConvRequest{context, conv, input, *weights, has_bias, has_residual}.describe();
  } catch (const Error&) {
    return nullptr;
  }
  if (!typical) return nullptr;
  const auto packed = std::make_shared<onednn::SharedWeights>(
      context, blueprint.absorb(1), weights_layout(conv, *weights), typical.weights_desc(0));
  return [conv, packed](Call& call) { return prepare_primitive(conv, call, packed.get()); };
}

Verdict fits_onednn(const Convolution& conv, const OperandTypes& operands) {
  if (!operands.are_static()) return {};
  const Shape& weights = operands.shape(1);
  const ConvRequest request{operands.context,         conv,
                            operands.shape(0),        weights,
                            operands.has(bias_input), operands.has(residual_input)};
  return operands.are_float32() && weights.element_count() > 0 && request.describe();
}

Step prepare_on_onednn(const Convolution& conv, Call& call) {
  return prepare_primitive(conv, call, nullptr);
}

}  // namespace troupe::kernels::cpu
