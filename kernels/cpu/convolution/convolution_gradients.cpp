// The algorithms of ConvInputGradient and ConvWeightGradient.

#include "kernels/algorithm.hpp"
#include "kernels/convolving.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/direct_convolution.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/reduce.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

struct ConvGradient {
  /// Which of the node's two inputs and its output is which.
  ConvTensors roles(const Tensor& first, const Tensor& second, const Tensor& output) const {
    return unknown == Unknown::filters ? ConvTensors::of(op, first, output, second)
                                       : ConvTensors::of(op, output, second, first);
  }

  ops::Convolving op;
  Unknown unknown;
  Engine engine;
};

/// Whether oneDNN finds the second output, the gradient of the bias. It adds up the stops, which
/// are `dy` unless the convolution is transposed.
bool sums_stops(const ConvGradient& gradient, std::size_t output_count) {
  return output_count > 1 && !gradient.op.is_transposed;
}

/// One of oneDNN's three convolution primitives, or an empty description if it cannot do it.
dnnl::primitive_desc describe_gradient(const ConvGradient& gradient, const OperandTypes& operands) {
  using onednn::dims_of;
  const ops::Convolving& op = gradient.op;
  const auto [of_stops, of_covered, of_filters] = gradient.roles(
      outline(DType::float32, operands.shape(0)), outline(DType::float32, operands.shape(1)),
      outline(DType::float32, operands.output_shape()));
  const ir::Geometry geometry =
      ir::conv_geometry(op, (op.is_transposed ? of_stops : of_covered).shape(), of_filters.shape());
  const dnnl::engine& engine = onednn::engine(operands.context);
  const auto stops = onednn::channels_last_layout(of_stops.shape());
  const auto covered = onednn::channels_last_layout(of_covered.shape());
  const auto filters = onednn::any_layout(grouped_filters(of_filters.shape(), op.conv.group));
  const auto sums = sums_stops(gradient, operands.outputs.size())
                        ? onednn::layout_of({of_stops.shape()[1]}, {1})
                        : onednn::Layout();
  const auto strides = dims_of(geometry.strides);
  const auto gaps = onednn::gaps_of(geometry);
  const auto before = dims_of(geometry.pad_before);
  const auto after = dims_of(geometry.pad_after);
  const dnnl::primitive_attr attributes = onednn::product_attributes(operands.context, false);
  constexpr auto direct = dnnl::algorithm::convolution_direct;

  const dnnl::convolution_forward::primitive_desc forward(
      engine, dnnl::prop_kind::forward_training, direct, covered, filters, sums, stops, strides,
      gaps, before, after, attributes, true);
  dnnl::primitive_desc best = forward;
  if (forward && gradient.unknown == Unknown::covered) {
    best = dnnl::convolution_backward_data::primitive_desc(engine, direct, covered, filters, stops,
                                                           strides, gaps, before, after, forward,
                                                           attributes, true);
  } else if (forward && gradient.unknown == Unknown::filters) {
    best = dnnl::convolution_backward_weights::primitive_desc(engine, direct, covered, filters,
                                                              sums, stops, strides, gaps, before,
                                                              after, forward, attributes, true);
  }
  return onednn::safe_for_strides(best, geometry);
}

bool asks_for_onednn(const ConvGradient& gradient, const Blueprint& /*blueprint*/) {
  return gradient.engine == Engine::onednn;
}

Verdict has_primitive(const ConvGradient& gradient, const OperandTypes& operands) {
  if (!operands.are_static()) return {};
  return operands.are_float32() && operands.shape(0).element_count() > 0 &&
         operands.shape(1).element_count() > 0 && describe_gradient(gradient, operands);
}

/// A primitive, with what moves the filters to or from the layout that it wants.
class ConvPrimitive {
 public:
  ConvPrimitive(const Context& context, const dnnl::primitive_desc& description,
                const onednn::Layout& plain, bool writes_filters)
      : packed_(writes_filters ? description.diff_weights_desc(0) : description.weights_desc(0)),
        primitive_(context, description),
        reorder_(context, writes_filters ? onednn::reorder(context, packed_, plain)
                                         : onednn::reorder(context, plain, packed_)) {}

  /// The filters are contiguous, and the others have their channels last. `sums` may be null.
  void run(const Context& context, const ConvTensors& tensors, Unknown unknown,
           const void* sums) const {
    const BufferRef packed = context.memory.allocate(packed_.get_size());
    const void* const stops = data_of(tensors.stops);
    const void* const covered = data_of(tensors.covered);
    if (unknown == Unknown::filters) {
      primitive_.run({{DNNL_ARG_SRC, covered},
                      {DNNL_ARG_DIFF_DST, stops},
                      {DNNL_ARG_DIFF_WEIGHTS, packed->data()},
                      {DNNL_ARG_DIFF_BIAS, sums}});
      return reorder_.run(
          {{DNNL_ARG_FROM, packed->data()}, {DNNL_ARG_TO, data_of(tensors.filters)}});
    }
    reorder_.run({{DNNL_ARG_FROM, data_of(tensors.filters)}, {DNNL_ARG_TO, packed->data()}});
    const bool is_forward = unknown == Unknown::stops;
    primitive_.run({{is_forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, covered},
                    {is_forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, stops},
                    {DNNL_ARG_WEIGHTS, packed->data()}});
  }

 private:
  onednn::Layout packed_;
  onednn::Primitive primitive_;
  onednn::Primitive reorder_;
};

void find_bias_gradient(Call& call) {
  const Tensor& dy = call.input(1);
  const Tensor sums =
      reduce(call.context(), Formula::add, dy, ir::axes_from(0, dy.rank()).reset(1));
  call.set_output(1, reshaped(call.context(), sums, {dy.shape()[1]}));
}

Step prepare_gradient_on_onednn(const ConvGradient& gradient, const Call& call) {
  const bool of_filters = gradient.unknown == Unknown::filters;
  const Shape& filters = of_filters ? call.output_shape() : call.input(1).shape();
  const auto plain = onednn::contiguous_layout(grouped_filters(filters, gradient.op.conv.group));
  const ConvPrimitive primitive(call.context(), describe_gradient(gradient, OperandTypes::of(call)),
                                plain, of_filters);
  return [&gradient, of_filters, primitive](Call& each) {
    const Context& context = each.context();
    const auto image = [&](std::size_t input) {
      return in_layout(context, each.input(input), channels_last(each.input(input).shape()));
    };
    const ConvTensors tensors =
        of_filters ? gradient.roles(image(0), image(1), each.output())
                   : gradient.roles(image(0), contiguous(context, each.input(1)),
                                    each.output(0, channels_last(each.output_shape())));
    const bool sums = sums_stops(gradient, each.output_count());
    primitive.run(context, tensors, gradient.unknown, sums ? data_of(each.output(1)) : nullptr);
    if (each.output_count() > 1 && !sums) find_bias_gradient(each);
  };
}

Step prepare_reference_gradient(const ConvGradient& gradient, const Call& /*call*/) {
  return [&gradient](Call& call) {
    const Tensor sums = call.context().allocate(DType::float64, call.output_shape());
    clear(call.context(), sums);
    convolve_directly(call.context(), gradient.op,
                      gradient.roles(call.input(0), call.input(1), sums), gradient.unknown);
    call.set_output(0, sums);
    if (call.output_count() > 1) find_bias_gradient(call);
  };
}

constexpr auto gradient_algorithms = std::to_array<Algorithm<ConvGradient>>({
    {"onednn-per-call", asks_for_onednn, has_primitive, only_prepared<prepare_gradient_on_onednn>},
    {"reference", nullptr, nullptr, only_prepared<prepare_reference_gradient>},
});

Kernel build_input_gradient(Blueprint& blueprint, Engine engine) {
  const ops::Convolving& op = blueprint.op<ops::ConvInputGradient>().of;
  return build_from(gradient_algorithms, {op, input_of(op), engine}, blueprint);
}

Kernel build_weight_gradient(Blueprint& blueprint, Engine engine) {
  const ops::Convolving& op = blueprint.op<ops::ConvWeightGradient>().of;
  return build_from(gradient_algorithms, {op, Unknown::filters, engine}, blueprint);
}

}  // namespace

void add_convolution_gradient_kernels(KernelRegistry& registry) {
  add_for_engines<ops::ConvInputGradient>(registry, build_input_gradient, {Engine::onednn});
  add_for_engines<ops::ConvWeightGradient>(registry, build_weight_gradient, {Engine::onednn});
}

}  // namespace troupe::kernels::cpu
