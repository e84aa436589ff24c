#include "graph/ir/dims.hpp"
#include "kernels/convolving.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/direct_convolution.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/convolution/winograd.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/onednn/weights.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

using onednn::Layout;

/// Conv, ConvTranspose or FusedConv, in the terms that they share.
class Convolution {
 public:
  explicit Convolution(const ops::FusedConv& op) : Convolution(op.conv) {
    activation_ = op.activation;
  }
  explicit Convolution(const ops::Conv& op) : op_{{op.window, op.group}, false} {}
  explicit Convolution(const ops::ConvTranspose& op) : op_{op, true} {}

  const ops::Convolving& op() const { return op_; }
  std::int64_t groups() const { return op_.conv.group; }
  bool is_transposed() const { return op_.is_transposed; }
  const ops::Activation& activation() const { return activation_; }

  ir::Geometry geometry(const Shape& input, const Shape& weights) const {
    return ir::conv_geometry(op_, input, weights);
  }

  Shape product_shape(const Shape& input, const Shape& weights) const {
    return Shape{input[0], is_transposed() ? weights[1] * groups() : weights[0]}.concat(
        geometry(input, weights).output);
  }

  /// ONNX's weights as oneDNN names their axes: [groups,] outputs, inputs, kernel...
  Layout weights_layout(const Shape& weights) const {
    Shape shape = grouped_filters(weights, groups());
    Strides strides = row_major(shape);
    if (is_transposed()) {
      const std::size_t outputs = shape.rank() - weights.rank();
      std::swap(shape[outputs], shape[outputs + 1]);
      std::swap(strides[outputs], strides[outputs + 1]);
    }
    return onednn::layout_of(shape, strides);
  }

  Layout any_weights_layout(const Shape& weights) const {
    return onednn::any_layout(Shape(weights_layout(weights).get_dims()));
  }

  /// Empty if oneDNN cannot do it.
  dnnl::primitive_desc describe(const Context& context, const Shape& input, const Shape& weights,
                                const Layout& packed, bool has_bias,
                                const dnnl::primitive_attr& attributes) const {
    using onednn::dims_of;
    const ir::Geometry g = geometry(input, weights);
    const Shape output = product_shape(input, weights);
    const auto make = [&]<class Description>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
      return onednn::safe_for_strides(
          Description(onednn::engine(context), dnnl::prop_kind::forward_inference, algorithm,
                      onednn::channels_last_layout(input), packed,
                      has_bias ? onednn::layout_of({output[1]}, {1}) : Layout(),
                      onednn::channels_last_layout(output), dims_of(g.strides), onednn::gaps_of(g),
                      dims_of(g.pad_before), dims_of(g.pad_after), attributes, true),
          g);
    };
    if (is_transposed()) {
      return make.operator()<dnnl::deconvolution_forward::primitive_desc>(
          dnnl::algorithm::deconvolution_direct);
    }
    return make.operator()<dnnl::convolution_forward::primitive_desc>(
        dnnl::algorithm::convolution_direct);
  }

 private:
  ops::Convolving op_;
  ops::Activation activation_;
};

Tensor convolve_natively(const Call& call, const Convolution& conv) {
  const Context& context = call.context();
  const Tensor& x = call.input(0);
  const Tensor y =
      context.allocate(DType::float64, conv.product_shape(x.shape(), call.input(1).shape()));
  if (call.has(bias_input)) {
    const Shape per_channel = Shape{y.shape()[1]}.concat(Shape::filled(y.rank() - 2, 1));
    copy(context, call.input(bias_input).cast(DType::float64).reshape(per_channel), y);
  } else {
    clear(context, y);
  }
  convolve_directly(context, conv.op(), ConvTensors::of(conv.op(), x, call.input(1), y),
                    conv.is_transposed() ? Unknown::covered : Unknown::stops);
  return converted(context, y, call.output_dtype());
}

Step prepare_native(const Convolution& conv) {
  return [&conv](Call& call) {
    call.set_output(0, finish_product(call, convolve_natively(call, conv), conv.activation()));
  };
}

Step prepare(Call& call, const Convolution& conv, onednn::SharedWeights* constant) {
  const Context& context = call.context();
  const Shape& input = call.input(0).shape();
  const Shape& weights = call.input(1).shape();
  Epilogue epilogue =
      Epilogue::of_images(call, conv.product_shape(input, weights), conv.activation());
  // oneDNN's SSE4.1 kernels crash on a residual whose pixels are not aligned.
  if (!onednn::has_instructions(dnnl::cpu_isa::avx2)) epilogue = epilogue.apart();
  const auto describe = [&](const Layout& packed) {
    return conv.describe(context, input, weights, packed, call.has(bias_input),
                         onednn::product_attributes(context, epilogue.accumulates()));
  };

  onednn::SharedWeights::Choice choice;
  if (constant != nullptr) {
    choice = constant->choose(context, describe);
  } else if (call.output_dtype() == DType::float32 && call.input(1).size() > 0) {
    choice.description = describe(conv.any_weights_layout(weights));
  }
  if (!choice.description) return prepare_native(conv);

  return [&conv, choice, epilogue, primitive = onednn::Primitive(context, choice.description),
          from = channels_last(input)](Call& each) {
    const Context& device = each.context();
    const BufferRef packed = choice.weights
                                 ? choice.weights->buffer
                                 : onednn::Packed::from(device, device.memory,
                                                        data_of(contiguous(device, each.input(1))),
                                                        conv.weights_layout(each.input(1).shape()),
                                                        choice.description.weights_desc(0))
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
  const ir::Geometry geometry = conv.geometry(shape, weights);
  shape[0] = std::max<std::int64_t>(shape[0], 1);
  shape[1] = conv.is_transposed() ? weights[0] : weights[1] * conv.groups();
  for (std::size_t axis = 2; axis < shape.rank(); ++axis) {
    if (shape[axis] == dynamic) shape[axis] = std::max(typical_length, geometry.extent(axis - 2));
  }
  return shape;
}

std::shared_ptr<onednn::SharedWeights> pack_weights(Blueprint& blueprint, const Convolution& conv) {
  const ir::Edge* const edge = blueprint.input(1);
  if (edge == nullptr || !edge->constant || edge->type.dtype != DType::float32) return nullptr;
  const Context& context = blueprint.context();
  const Shape& weights = edge->constant->shape();
  dnnl::primitive_desc typical;
  try {
    // Where the input's rank is open, nothing has checked the attributes yet.
    ir::divide_dim(weights.rank() < 3 ? 0 : weights[0], conv.groups(), "");
    typical = conv.describe(
        context, typical_input(conv, blueprint.input(0)->type, weights), weights,
        conv.any_weights_layout(weights), blueprint.input(bias_input) != nullptr,
        onednn::product_attributes(context, blueprint.input(residual_input) != nullptr));
  } catch (const Error&) {
    return nullptr;
  }
  if (!typical || weights.element_count() == 0) return nullptr;
  return std::make_shared<onednn::SharedWeights>(
      context, blueprint.absorb(1), conv.weights_layout(weights), typical.weights_desc(0));
}

template <class Op>
Kernel build(Blueprint& blueprint, Engine engine) {
  const Convolution conv(blueprint.op<Op>());
  if (engine == Engine::native) return [conv](Call& /*call*/) { return prepare_native(conv); };
  // Matrix units gain little on groups, and oneDNN's product takes a second pass for its
  // activation.
  if (!conv.is_transposed() && engine == Engine::simd &&
      (conv.groups() > 1 || !onednn::is_faster_reduced(blueprint.context()))) {
    const ops::FusedConv fused{{conv.op().conv.window, conv.groups()}, conv.activation()};
    if (Kernel kernel = build_winograd(blueprint, fused)) return kernel;
    if (Kernel kernel = build_panel_convolution(blueprint, fused)) return kernel;
  }
  return [conv, weights = pack_weights(blueprint, conv)](Call& call) {
    return prepare(call, conv, weights.get());
  };
}

}  // namespace

void add_convolution_kernels(KernelRegistry& registry) {
  add_for_engines<ops::Conv>(registry, build<ops::Conv>, {Engine::simd, Engine::onednn});
  add_for_engines<ops::ConvTranspose>(registry, build<ops::ConvTranspose>, {Engine::onednn});
  add_for_engines<ops::FusedConv>(registry, build<ops::FusedConv>, {Engine::simd, Engine::onednn});
}

}  // namespace troupe::kernels::cpu
