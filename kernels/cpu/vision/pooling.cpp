#include <bit>
#include <cmath>
#include <limits>

#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/windows.hpp"
#include "kernels/cpu/onednn/finite.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/order.hpp"
#include "kernels/cpu/reduce.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/taps.hpp"
#include "kernels/simd/pooling.hpp"

namespace troupe::kernels::cpu {
namespace {

/// Null if oneDNN cannot do it.
Step pool_with_onednn(const Call& call, const ir::Geometry& geometry, dnnl::algorithm algorithm) {
  using onednn::dims_of;
  const Shape& input = call.input(0).shape();
  const bool is_bytes = call.output_dtype() == DType::uint8;
  if ((call.output_dtype() != DType::float32 && !is_bytes) || call.output_count() > 1)
    return nullptr;
  const onednn::Element element = is_bytes ? onednn::Element::u8 : onednn::Element::f32;
  const dnnl::pooling_forward::primitive_desc description(
      onednn::engine(call.context()), dnnl::prop_kind::forward_inference, algorithm,
      onednn::channels_last_layout(input, element),
      onednn::channels_last_layout(call.output_shape(), element), dims_of(geometry.strides),
      dims_of(geometry.kernel), onednn::gaps_of(geometry), dims_of(geometry.pad_before),
      dims_of(onednn::padding_reached(geometry, input)), onednn::attributes(), true);
  if (!description) return nullptr;
  return [primitive = onednn::Primitive(call.context(), description), from = channels_last(input),
          to = channels_last(call.output_shape())](Call& each) {
    const Tensor x = in_layout(each.context(), each.input(0), from);
    primitive.run({{DNNL_ARG_SRC, data_of(x)}, {DNNL_ARG_DST, data_of(each.output(0, to))}});
  };
}

/// For images of float32, or of pairs of bfloat16, under windows of a usual size. Or else null.
Step max_pool_in_vectors(const Call& call, const ir::Geometry& geometry) {
  constexpr std::int64_t most_taps = 1024;
  const Shape& input = call.input(0).shape();
  const std::int64_t taps = geometry.kernel.element_count();
  const bool are_pairs = call.output_dtype() == DType::bfloat16 && input[1] % 2 == 0;
  if ((call.output_dtype() != DType::float32 && !are_pairs) || call.output_count() > 1 ||
      input.rank() > 4 || taps > most_taps)
    return nullptr;
  Windows windows(geometry, input.slice(2), input[1], false, are_pairs);
  // That is minus infinity, once or twice.
  windows.pad_with(std::bit_cast<float>(are_pairs ? 0xFF80FF80U : 0xFF800000U));
  return [windows, taps, from = channels_last(input),
          to = channels_last(call.output_shape())](Call& each) {
    const Context& context = each.context();
    const Tensor x = in_layout(context, each.input(0), from);
    const Tensor& y = each.output(0, to);
    const std::int64_t channels = y.shape()[1];
    context.for_ranges(
        y.size() / channels, channels * taps / 4 + 1, [&](std::int64_t first, std::int64_t last) {
          Windows::Room room;
          Interval{first, last}.in_parts_of(most_taps / taps, [&](Interval pixels) {
            const simd::Rows rows = windows.rows(context, {words_of(x)}, pixels, room);
            simd::find_maxima(rows, words_of(y) + pixels.first * rows.segment_length);
          });
        });
  };
}

/// Sets each output element to `pool(taps, stop, its input plane, its own index)`.
template <class Pool>
void pool_directly(Call& call, const ir::Geometry& geometry, const Pool& pool) {
  const Context& context = call.context();
  const Tensor x = contiguous(context, converted(context, call.input(0), DType::float64));
  const Tensor y = context.allocate(DType::float64, call.output_shape());
  const Taps taps(geometry, geometry.output, x.shape().slice(2));
  const std::int64_t stops = geometry.output.element_count();
  const std::int64_t plane_size = x.shape().slice(2).element_count();
  context.for_each(y.size(), 16, [&](std::int64_t index) {
    data_of<double>(y)[index] =
        pool(taps, index % stops, data_of<double>(x) + index / stops * plane_size, index);
  });
  call.set_output(0, y);
}

Step prepare_average_pool(Call& call, Engine engine) {
  const auto& op = call.op<ops::AveragePool>();
  const Shape& input = call.input(0).shape();
  const ir::Geometry geometry = ir::pool_geometry(op.window, op.ceil_mode, input);
  // oneDNN would count the padding that only `ceil_mode` adds.
  if (engine == Engine::onednn &&
      (!op.count_include_pad || onednn::padding_reached(geometry, input) == geometry.pad_after)) {
    using enum dnnl::algorithm;
    if (Step step = pool_with_onednn(
            call, geometry,
            op.count_include_pad ? pooling_avg_include_padding : pooling_avg_exclude_padding)) {
      return step;
    }
  }
  return [geometry, &op](Call& each) {
    pool_directly(
        each, geometry,
        [&](const Taps& taps, std::int64_t stop, const double* plane, std::int64_t /*index*/) {
          double sum = 0;
          taps.for_each(
              stop, [&](std::int64_t /*tap*/, std::int64_t position) { sum += plane[position]; });
          return sum / taps.count(stop, op.count_include_pad);
        });
  };
}

std::int64_t to_column_major(std::int64_t position, const Shape& shape) {
  std::int64_t result = 0;
  for (std::size_t axis = shape.rank(); axis-- > 0; position /= shape[axis]) {
    result = result * shape[axis] + position % shape[axis];
  }
  return result;
}

void norm_pool(Call& call) {
  const auto& op = call.op<ops::LpPool>();
  const auto p = static_cast<double>(op.p);
  pool_directly(
      call, ir::pool_geometry(op.window, op.ceil_mode, call.input(0).shape()),
      [&](const Taps& taps, std::int64_t stop, const double* plane, std::int64_t /*index*/) {
        double sum = 0;
        taps.for_each(stop, [&](std::int64_t /*tap*/, std::int64_t at) {
          sum += std::pow(std::abs(plane[at]), p);
        });
        return std::pow(sum, 1 / p);
      });
}

bool pools_floats_or_bytes(const ir::Node& node) {
  return computes_in_float32(node) || node.input(0)->type.dtype == DType::uint8;
}

Step prepare_max_pool(Call& call, Engine engine) {
  const auto& op = call.op<ops::MaxPool>();
  const ir::Geometry geometry = ir::pool_geometry(op.window, op.ceil_mode, call.input(0).shape());
  if (Step step = engine == Engine::simd ? max_pool_in_vectors(call, geometry) : nullptr)
    return step;
  Step tuned = engine != Engine::native
                   ? pool_with_onednn(call, geometry, dnnl::algorithm::pooling_max)
                   : nullptr;
  return onednn::while_finite(std::move(tuned), [geometry, &op](Call& each) {
    const Shape space = each.input(0).shape().slice(2);
    const Tensor positions = each.context().allocate(DType::int64, each.output_shape());
    pool_directly(
        each, geometry,
        [&](const Taps& taps, std::int64_t stop, const double* plane, std::int64_t index) {
          std::int64_t best = -1;
          taps.for_each(stop, [&](std::int64_t /*tap*/, std::int64_t position) {
            if (best < 0 || exceeds(plane[position], plane[best])) best = position;
          });
          const std::int64_t plane_start =
              index / geometry.output.element_count() * space.element_count();
          data_of<std::int64_t>(positions)[index] =
              plane_start + (op.storage_order ? to_column_major(best, space) : best);
          return best < 0 ? -std::numeric_limits<double>::infinity() : plane[best];
        });
    each.set_output(1, positions);
  });
}

}  // namespace

void add_pooling_kernels(KernelRegistry& registry) {
  add_for_engines<ops::AveragePool>(registry, prepare_average_pool, {Engine::onednn});
  add_for_engines<ops::MaxPool>(registry, prepare_max_pool, {Engine::simd, Engine::onednn},
                                pools_floats_or_bytes);
  registry.add<ops::LpPool>(norm_pool);
  registry.add<ops::GlobalAveragePool>([](Call& call) {
    call.set_output(0, mean(call.context(), call.input(0), ir::axes_from(2, call.input(0).rank())));
  });
  registry.add<ops::GlobalMaxPool>([](Call& call) {
    call.set_output(0, reduce(call.context(), Formula::max, call.input(0),
                              ir::axes_from(2, call.input(0).rank())));
  });
}

}  // namespace troupe::kernels::cpu
