#include "kernels/copy.hpp"
#include "kernels/cuda/cudnn.hpp"
#include "kernels/cuda/registry.hpp"
#include "kernels/cuda/windows.hpp"
#include "messaging/fail.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cuda {
namespace {

using Kind = ops::Activation::Kind;

Tensor with_channels_last(const Context& context, const Tensor& tensor) {
  return in_layout(context, tensor, channels_last(tensor.shape()));
}

/// Whether cuDNN could describe it. Its transposed convolution is the gradient of a plain one, so
/// that plain one must give back the input's shape.
bool suits_cudnn(const Convolution& convolution) {
  const ir::Geometry& geometry = convolution.geometry;
  for (std::size_t axis = 0; axis < geometry.kernel.rank(); ++axis) {
    if (geometry.pad_before[axis] < 0 || geometry.pad_after[axis] < 0) return false;
    const std::int64_t travel = geometry.pad_before[axis] + geometry.output[axis] +
                                geometry.pad_after[axis] - geometry.extent(axis);
    if (convolution.is_transposed &&
        (travel < 0 || travel / geometry.strides[axis] + 1 != convolution.x.shape()[axis + 2])) {
      return false;
    }
  }
  return convolution.x.size() > 0 && convolution.weights.size() > 0;
}

bool suits_cudnn(const Epilogue& epilogue, const Shape& product) {
  const auto [kind, alpha, beta] = epilogue.activation;
  return !epilogue.is_empty() && (!epilogue.residual || epilogue.residual.shape() == product) &&
         (kind == Kind::none || kind == Kind::relu || (kind == Kind::clip && alpha == 0));
}

void convolve_directly(const Context& context, const Convolution& convolution,
                       std::int64_t groups) {
  device::WindowArguments arguments =
      window_arguments(convolution.geometry, convolution.x, convolution.y);
  arguments.weights = data_of(convolution.weights);
  arguments.groups = groups;
  Stream::of(context).run(
      {"windows.cuh", "WindowArguments",
       fmt::format("convolve<{}, {}>(arguments)", type_name(convolution.y.dtype()),
                   convolution.is_transposed)},
      {arguments.threads}, &arguments);
}

/// Tries cuDNN with the epilogue, then without it, and then the definition.
template <class Op>
Step convolving(const Call& call, const Op& op, const ops::Activation& activation = {}) {
  constexpr bool is_transposed = std::is_same_v<Op, ops::ConvTranspose>;
  const Shape& input = call.input(0).shape();
  const Shape& weights = call.input(1).shape();
  const ir::Geometry geometry = ir::conv_geometry(op, input, weights);
  const Shape product =
      Shape{input[0], is_transposed ? weights[1] * op.group : weights[0]}.concat(geometry.output);
  const Shape per_channel = Shape{1, product[1]}.concat(Shape::filled(input.rank() - 2, 1));

  return [=, groups = op.group, fused = CudnnOperation(),
          plain = CudnnOperation()](Call& each) mutable {
    const Context& context = each.context();
    const Convolution convolution{
        geometry, is_transposed, with_channels_last(context, each.input(0)),
        with_channels_last(context, each.input(1)),
        context.allocate(each.output_dtype(), product, channels_last(product))};
    Epilogue epilogue{{}, optional_input(each, residual_input), activation};
    if (each.has(bias_input))
      epilogue.bias = reshaped(context, contiguous(context, each.input(bias_input)), per_channel);

    const bool may_use_cudnn = suits_cudnn(convolution);
    if (may_use_cudnn && !is_transposed && suits_cudnn(epilogue, product)) {
      if (epilogue.residual) epilogue.residual = with_channels_last(context, epilogue.residual);
      if (fused.run(context, convolution, epilogue)) return each.set_output(0, convolution.y);
    }
    if (!may_use_cudnn || !plain.run(context, convolution, {})) {
      convolve_directly(context, convolution, groups);
    }
    each.set_output(0, epilogue.apply(context, convolution.y));
  };
}

}  // namespace

void add_convolution_kernels(KernelRegistry& registry) {
  const auto conv = [](Call& call) { return convolving(call, call.op<ops::Conv>()); };
  const auto transposed = [](Call& call) {
    return convolving(call, call.op<ops::ConvTranspose>());
  };
  const auto fused = [](Call& call) {
    const auto& op = call.op<ops::FusedConv>();
    return convolving(call, op.conv, op.activation);
  };
  registry.add_prepared<ops::Conv>(conv).halves(ir::Halves::always);
  registry.add_prepared<ops::ConvTranspose>(transposed).halves(ir::Halves::always);
  registry.add_prepared<ops::FusedConv>(fused).halves(ir::Halves::always);
}

}  // namespace troupe::kernels::cuda
