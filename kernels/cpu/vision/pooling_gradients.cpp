#include "kernels/copy.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/taps.hpp"
#include "kernels/simd/simd.hpp"

namespace troupe::kernels::cpu {
namespace {

Tensor with_channels_last(const Call& call, std::size_t input) {
  return in_layout(call.context(), call.input(input), channels_last(call.input(input).shape()));
}

/// Null if oneDNN cannot do it.
Step average_with_onednn(const Call& call, const ir::Geometry& geometry, bool counts_padding) {
  using onednn::dims_of;
  const Shape& input = call.output_shape();
  const Shape after = onednn::padding_reached(geometry, input);
  if (call.output_dtype() != DType::float32 || (counts_padding && after != geometry.pad_after)) {
    return nullptr;
  }
  const auto algorithm = counts_padding ? dnnl::algorithm::pooling_avg_include_padding
                                        : dnnl::algorithm::pooling_avg_exclude_padding;
  const dnnl::engine& engine = onednn::engine(call.context());
  const onednn::Layout x = onednn::channels_last_layout(input);
  const onednn::Layout y = onednn::channels_last_layout(call.input(0).shape());
  const auto strides = dims_of(geometry.strides);
  const auto kernel = dims_of(geometry.kernel);
  const auto gaps = onednn::gaps_of(geometry);
  const auto before = dims_of(geometry.pad_before);
  const dnnl::pooling_forward::primitive_desc forward(
      engine, dnnl::prop_kind::forward_training, algorithm, x, y, strides, kernel, gaps, before,
      dims_of(after), onednn::attributes(), true);
  if (!forward) return nullptr;
  const dnnl::pooling_backward::primitive_desc backward(engine, algorithm, x, y, strides, kernel,
                                                        gaps, before, dims_of(after), forward,
                                                        onednn::attributes(), true);
  if (!backward) return nullptr;
  return [primitive = onednn::Primitive(call.context(), backward)](Call& each) {
    const Tensor dy = with_channels_last(each, 0);
    primitive.run(
        {{DNNL_ARG_DIFF_DST, data_of(dy)},
         {DNNL_ARG_DIFF_SRC, data_of(each.output(0, channels_last(each.output_shape())))}});
  };
}

Step prepare_average_gradient(Call& call, Engine engine) {
  const ops::AveragePool& op = call.op<ops::AveragePoolGradient>().pool;
  const ir::Geometry geometry = ir::pool_geometry(op.window, op.ceil_mode, call.output_shape());
  if (engine == Engine::onednn) {
    if (Step step = average_with_onednn(call, geometry, op.count_include_pad)) return step;
  }
  return [geometry, &op](Call& each) {
    const Context& context = each.context();
    const Tensor dy = contiguous(context, converted(context, each.input(0), DType::float64));
    const Tensor dx = context.allocate(DType::float64, each.output_shape());
    clear(context, dx);
    const Taps taps(geometry, geometry.output, dx.shape().slice(2));
    const std::int64_t stops = geometry.output.element_count();
    const std::int64_t plane_size = dx.shape().slice(2).element_count();
    for (std::int64_t index = 0; index < dy.size(); ++index) {
      const double share =
          data_of<double>(dy)[index] / taps.count(index % stops, op.count_include_pad);
      double* const plane = data_of<double>(dx) + index / stops * plane_size;
      taps.for_each(index % stops,
                    [&](std::int64_t /*tap*/, std::int64_t at) { plane[at] += share; });
    }
    each.set_output(0, dx);
  };
}

// oneDNN's would need the forward pass to record the winners. Finding them again costs no more.
Step prepare_max_gradient(Call& call) {
  const ops::MaxPool& op = call.op<ops::MaxPoolGradient>().pool;
  const ir::Geometry geometry = ir::pool_geometry(op.window, op.ceil_mode, call.output_shape());
  const Shape& shape = call.output_shape();
  // Each window's pixels are listed once, as offsets within a sample.
  const Taps taps(geometry, geometry.output, shape.slice(2));
  std::vector<std::int64_t> starts{0};
  std::vector<std::int64_t> pixels;
  for (std::int64_t stop = 0; stop < geometry.output.element_count(); ++stop) {
    taps.for_each(stop,
                  [&](std::int64_t /*tap*/, std::int64_t at) { pixels.push_back(at * shape[1]); });
    starts.push_back(std::ssize(pixels));
  }
  return [starts = std::move(starts), pixels = std::move(pixels)](Call& each) {
    const Tensor dy = with_channels_last(each, 0);
    const Tensor x = with_channels_last(each, 1);
    const Tensor& dx = each.output(0, channels_last(x.shape()));
    const std::int64_t samples = x.shape()[0];
    const auto sample_of = [&](const Tensor& tensor, std::int64_t sample) {
      return data_of(tensor) + byte_size(x.dtype(), tensor.size() / samples * sample);
    };
    each.context().for_each(samples, x.size() / samples, [&](std::int64_t sample) {
      std::fill(sample_of(dx, sample), sample_of(dx, sample + 1), std::byte{});
      simd::reward_maxima(x.dtype(), {sample_of(x, sample), sample_of(dy, sample),
                                      sample_of(dx, sample), x.shape()[1], starts, pixels.data()});
    });
  };
}

}  // namespace

void add_pooling_gradient_kernels(KernelRegistry& registry) {
  add_for_engines<ops::AveragePoolGradient>(registry, prepare_average_gradient, {Engine::onednn});
  registry.add_prepared<ops::MaxPoolGradient>(prepare_max_gradient);
}

}  // namespace troupe::kernels::cpu
