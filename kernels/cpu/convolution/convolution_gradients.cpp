#include "kernels/convolving.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/direct_convolution.hpp"
#include "kernels/cpu/onednn/weights.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/reduce.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

/// One of oneDNN's three convolution primitives, with what moves the filters to or from its layout.
class ConvPrimitive {
 public:
  /// The tensors give only shapes. It is not usable if oneDNN cannot do it.
  ConvPrimitive(const Context& context, const ops::Convolving& op, const ConvTensors& outlines,
                Unknown unknown, bool sums_stops)
      : context_(&context), unknown_(unknown) {
    const Shape shape = grouped_filters(outlines.filters.shape(), op.conv.group);
    const dnnl::primitive_desc described =
        describe(op, outlines, onednn::any_layout(shape), sums_stops);
    if (!described) return;
    primitive_.emplace(context, described);
    const onednn::Layout plain = onednn::layout_of(shape, row_major(shape));
    const bool writes = unknown == Unknown::filters;
    const onednn::Layout packed =
        writes ? described.diff_weights_desc(0) : described.weights_desc(0);
    const dnnl::engine& engine = onednn::engine(context);
    reorder_.emplace(context,
                     dnnl::reorder::primitive_desc(engine, writes ? packed : plain, engine,
                                                   writes ? plain : packed, onednn::attributes()));
    packed_size_ = packed.get_size();
  }

  bool is_usable() const { return primitive_.has_value(); }

  /// The filters are contiguous, and the others have their channels last. `sums` may be null.
  void run(const ConvTensors& tensors, const Tensor& sums) const {
    if (!primitive_ || !reorder_) return;
    const BufferRef packed = context_->memory.allocate(packed_size_);
    const void* const stops = data_of(tensors.stops);
    const void* const covered = data_of(tensors.covered);
    if (unknown_ == Unknown::filters) {
      primitive_->run({{DNNL_ARG_SRC, covered},
                       {DNNL_ARG_DIFF_DST, stops},
                       {DNNL_ARG_DIFF_WEIGHTS, packed->data()},
                       {DNNL_ARG_DIFF_BIAS, sums ? data_of(sums) : nullptr}});
      return reorder_->run(
          {{DNNL_ARG_FROM, packed->data()}, {DNNL_ARG_TO, data_of(tensors.filters)}});
    }
    reorder_->run({{DNNL_ARG_FROM, data_of(tensors.filters)}, {DNNL_ARG_TO, packed->data()}});
    const bool is_forward = unknown_ == Unknown::stops;
    primitive_->run({{is_forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, covered},
                     {is_forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, stops},
                     {DNNL_ARG_WEIGHTS, packed->data()}});
  }

 private:
  dnnl::primitive_desc describe(const ops::Convolving& op, const ConvTensors& outlines,
                                const onednn::Layout& filters, bool sums_stops) const {
    using onednn::dims_of;
    const Shape& x = (op.is_transposed ? outlines.stops : outlines.covered).shape();
    const ir::Geometry geometry = ir::conv_geometry(op, x, outlines.filters.shape());
    const dnnl::engine& engine = onednn::engine(*context_);
    const onednn::Layout stops = onednn::channels_last_layout(outlines.stops.shape());
    const onednn::Layout covered = onednn::channels_last_layout(outlines.covered.shape());
    const auto sums =
        sums_stops ? onednn::layout_of({outlines.stops.shape()[1]}, {1}) : onednn::Layout();
    const auto strides = dims_of(geometry.strides);
    const auto gaps = onednn::gaps_of(geometry);
    const auto before = dims_of(geometry.pad_before);
    const auto after = dims_of(geometry.pad_after);
    const dnnl::primitive_attr attributes = onednn::product_attributes(*context_, false);
    constexpr auto direct = dnnl::algorithm::convolution_direct;

    dnnl::convolution_forward::primitive_desc forward(
        engine, dnnl::prop_kind::forward_training, direct, covered, filters, sums, stops, strides,
        gaps, before, after, attributes, true);
    if (!forward || unknown_ == Unknown::stops) return onednn::safe_for_strides(forward, geometry);
    if (unknown_ == Unknown::covered) {
      return onednn::safe_for_strides(dnnl::convolution_backward_data::primitive_desc(
                                          engine, direct, covered, filters, stops, strides, gaps,
                                          before, after, forward, attributes, true),
                                      geometry);
    }
    return onednn::safe_for_strides(dnnl::convolution_backward_weights::primitive_desc(
                                        engine, direct, covered, filters, sums, stops, strides,
                                        gaps, before, after, forward, attributes, true),
                                    geometry);
  }

  const Context* context_;
  Unknown unknown_;
  std::optional<onednn::Primitive> primitive_;
  std::optional<onednn::Primitive> reorder_;
  std::size_t packed_size_ = 0;
};

Tensor as_image(const Context& context, const Tensor& tensor) {
  return in_layout(context, tensor, channels_last(tensor.shape()));
}

bool can_use_onednn(const Call& call, Engine engine) {
  return engine == Engine::onednn && call.output_dtype() == DType::float32 &&
         call.input(0).size() > 0 && call.input(1).size() > 0;
}

Tensor zeros_in_float64(const Context& context, const Shape& shape) {
  Tensor zeros = context.allocate(DType::float64, shape);
  clear(context, zeros);
  return zeros;
}

Step prepare_input_gradient(Call& call, Engine engine) {
  const ops::Convolving& op = call.op<ops::ConvInputGradient>().of;
  const Tensor x = outline(call.output_dtype(), call.output_shape());
  if (can_use_onednn(call, engine)) {
    ConvPrimitive primitive(call.context(), op,
                            ConvTensors::of(op, x, call.input(1), call.input(0)), input_of(op),
                            false);
    if (primitive.is_usable()) {
      return [&op, primitive = std::move(primitive)](Call& each) {
        const Context& context = each.context();
        primitive.run(
            ConvTensors::of(op, each.output(0, channels_last(each.output_shape())),
                            contiguous(context, each.input(1)), as_image(context, each.input(0))),
            {});
      };
    }
  }
  return [&op](Call& each) {
    const Tensor dx = zeros_in_float64(each.context(), each.output_shape());
    convolve_directly(each.context(), op, ConvTensors::of(op, dx, each.input(1), each.input(0)),
                      input_of(op));
    each.set_output(0, dx);
  };
}

void find_bias_gradient(Call& call) {
  const Tensor& dy = call.input(1);
  const Tensor sums =
      reduce(call.context(), Formula::add, dy, ir::axes_from(0, dy.rank()).reset(1));
  call.set_output(1, reshaped(call.context(), sums, {dy.shape()[1]}));
}

Step prepare_weight_gradient(Call& call, Engine engine) {
  const ops::Convolving& op = call.op<ops::ConvWeightGradient>().of;
  const bool has_bias = call.output_count() > 1;
  const Tensor filters = outline(call.output_dtype(), call.output_shape());
  if (can_use_onednn(call, engine)) {
    const bool fuses = has_bias && !op.is_transposed;
    ConvPrimitive primitive(call.context(), op,
                            ConvTensors::of(op, call.input(0), filters, call.input(1)),
                            Unknown::filters, fuses);
    if (primitive.is_usable()) {
      return [&op, has_bias, fuses, primitive = std::move(primitive)](Call& each) {
        const Context& context = each.context();
        primitive.run(ConvTensors::of(op, as_image(context, each.input(0)), each.output(),
                                      as_image(context, each.input(1))),
                      fuses ? each.output(1) : Tensor());
        if (has_bias && !fuses) find_bias_gradient(each);
      };
    }
  }
  return [&op, has_bias](Call& each) {
    const Tensor dw = zeros_in_float64(each.context(), each.output_shape());
    convolve_directly(each.context(), op, ConvTensors::of(op, each.input(0), dw, each.input(1)),
                      Unknown::filters);
    each.set_output(0, dw);
    if (has_bias) find_bias_gradient(each);
  };
}

}  // namespace

void add_convolution_gradient_kernels(KernelRegistry& registry) {
  add_for_engines<ops::ConvInputGradient>(registry, prepare_input_gradient, {Engine::onednn});
  add_for_engines<ops::ConvWeightGradient>(registry, prepare_weight_gradient, {Engine::onednn});
}

}  // namespace troupe::kernels::cpu
