// Products of bytes, on oneDNN. A matrix product runs as a pointwise convolution, which has
// kernels for packed weights on every instruction set.

#include "kernels/algorithm.hpp"
#include "kernels/convolving.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/onednn/weights.hpp"
#include "kernels/cpu/onednn/window.hpp"
#include "kernels/cpu/quantization/int8_product.hpp"

namespace troupe::kernels::cpu {
namespace {

using onednn::Element;

class BytePackings;

struct ByteProduct : Int8Product {
  bool has_x_zero = false;
  std::shared_ptr<BytePackings> weights{};
};

/// oneDNN's int8 kernels give wrong sums, or crash, if a window is larger than the image or can lie
/// wholly in the padding.
Verdict has_unsafe_padding(const ByteProduct& op, const OperandTypes& operands) {
  const Shape& input = operands.shape(0);
  if (!input.slice(2).is_static()) return {};
  const ir::Geometry geometry = ir::conv_geometry(op.conv, input, operands.shape(1));
  for (std::size_t axis = 0; axis < geometry.kernel.rank(); ++axis) {
    const std::int64_t extent = geometry.extent(axis);
    if (input[axis + 2] < extent ||
        std::max(geometry.pad_before[axis], geometry.pad_after[axis]) >= extent)
      return true;
  }
  return false;
}

/// One call's product as oneDNN sees it, with the channels last.
struct BytePlan {
  /// With `pads`, it reads a copy of the input that has the padding in it.
  BytePlan(const Call& call, const ByteProduct& op, bool pads) {
    const Shape& x = call.input(0).shape();
    const Shape& w = call.input(1).shape();
    input = op.is_matmul ? Shape{1, w[1], call.input(0).size() / w[1]} : x;
    geometry = ir::conv_geometry(op.conv, input, op.is_matmul ? w.concat({1}) : w);
    output = Shape{input[0], w[0]}.concat(geometry.output);
    product = op.is_matmul ? x.slice(0, x.rank() - 1).concat({w[0]}) : output;
    from = op.is_matmul ? row_major(x) : channels_last(x);
    if (!pads) return;
    const Shape none = Shape::filled(geometry.kernel.rank(), 0);
    for (std::size_t axis = 0; axis < none.rank(); ++axis)
      input[axis + 2] += geometry.pad_before[axis] + geometry.pad_after[axis];
    margins = std::exchange(geometry.pad_before, none);
    geometry.pad_after = none;
  }

  /// `x` as oneDNN is to read it.
  Tensor operand(const Context& context, const Tensor& x, std::uint8_t zero) const {
    if (!margins) return in_layout(context, x, from);
    Tensor padded = context.allocate(DType::uint8, input, channels_last(input));
    std::fill_n(data_of<std::uint8_t>(padded), padded.size(), zero);
    Tensor image = padded;
    for (std::size_t axis = 2; axis < x.rank(); ++axis)
      image = narrow(image, axis, (*margins)[axis - 2], x.shape()[axis]);
    copy(context, x, image);
    return padded;
  }

  Shape input;
  Shape output;
  ir::Geometry geometry;
  /// The output as the graph sees it, before any residual.
  Shape product;
  Strides from;
  /// The padding before each axis, if `input` includes the padding and `geometry` has none.
  std::optional<Shape> margins;
};

/// [groups,] outputs, inputs, kernel...
Shape byte_filters(const ByteProduct& op, const Shape& weights) {
  return op.is_matmul ? weights.concat({1}) : grouped_filters(weights, op.conv.group);
}

dnnl::primitive_desc describe_bytes(const Call& call, const ByteProduct& op, const BytePlan& plan,
                                    const Epilogue& epilogue, bool has_x_zero) {
  using onednn::dims_of;
  dnnl::primitive_attr attributes =
      onednn::product_attributes(call.context(), epilogue.accumulates());
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  const int filter_axes = op.conv.group == 1 ? 0b1 : 0b11;
  attributes.set_scales_mask(DNNL_ARG_WEIGHTS,
                             call.input(scale_input).size() > 1 ? filter_axes : 0);
  if (has_x_zero) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  if (call.has(y_scale_input)) {
    dnnl::post_ops steps;
    onednn::append_activation(steps, op.activation);
    // Left to itself, oneDNN would round after adding the zero point, and so break ties otherwise.
    steps.append_eltwise(dnnl::algorithm::eltwise_linear,
                         1 / *data_of<float>(call.input(y_scale_input)), 0);
    steps.append_eltwise(dnnl::algorithm::eltwise_round, 0, 0);
    attributes.set_post_ops(steps);
  }
  if (call.has(y_zero_input)) attributes.set_zero_points_mask(DNNL_ARG_DST, 0);
  const ir::Geometry& g = plan.geometry;
  const dnnl::convolution_forward::primitive_desc best{
      onednn::engine(call.context()),
      dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_direct,
      onednn::channels_last_layout(plan.input, Element::u8),
      onednn::any_layout(byte_filters(op, call.input(1).shape()), Element::s8),
      call.has(bias_input) ? onednn::layout_of({plan.output[1]}, {1}) : onednn::Layout(),
      onednn::channels_last_layout(plan.output,
                                   call.has(y_scale_input) ? Element::u8 : Element::f32),
      dims_of(g.strides),
      onednn::gaps_of(g),
      dims_of(g.pad_before),
      dims_of(g.pad_after),
      attributes};
  return onednn::safe_for_strides(best, g);
}

bool lie_alike(const onednn::Layout& a, const onednn::Layout& b) {
  return a.get_strides() == b.get_strides() && a.get_inner_blks() == b.get_inner_blks() &&
         a.get_inner_idxs() == b.get_inner_idxs();
}

/// The weights in each layout that has been wanted. There are few, and they are kept, since the
/// shapes of a model's inputs may change with every request.
class BytePackings {
 public:
  BytePackings(const Tensor& weights, const Shape& filters)
      : plain_layout_(onednn::contiguous_layout(filters, Element::s8)),
        source_{plain_layout_, buffer_of(weights)},
        source_data_(data_of(weights)) {}

  /// A packing may end in sums for the zero point, and oneDNN cannot read such a one. `bare` is the
  /// layout that it would want without those.
  BufferRef in(const Context& context, const onednn::Layout& wanted,
               FunctionRef<onednn::Layout()> bare) {
    const std::scoped_lock lock(mutex_);
    const auto known = std::ranges::find(packings_, wanted, &onednn::Packed::layout);
    if (known != packings_.end()) return known->buffer;

    BufferPool& pool = BufferPool::uncached();
    // Sums are made only from plain weights.
    const BufferRef plain =
        source_.layout == plain_layout_
            ? BufferRef()
            : onednn::Packed::from(context, pool, source_data_, source_.layout, plain_layout_)
                  .buffer;
    const BufferRef& packed =
        packings_
            .emplace_back(onednn::Packed::from(context, pool, plain ? plain->data() : source_data_,
                                               plain_layout_, wanted))
            .buffer;
    if (const onednn::Layout readable = bare(); lie_alike(readable, wanted)) {
      source_ = {readable, packed};
      source_data_ = packed->data();
    }
    return packed;
  }

 private:
  onednn::Layout plain_layout_;
  /// What packings are made from: the plain weights, until a packing can stand in for those.
  onednn::Packed source_;
  const std::byte* source_data_;
  std::mutex mutex_;
  std::vector<onednn::Packed> packings_;
};

class ByteStep {
 public:
  ByteStep(const Call& call, const ByteProduct& op, bool pads)
      : plan_(call, op, pads),
        epilogue_((op.is_matmul ? Epilogue::of_matrices : Epilogue::of_images)(
            call, plan_.product, call.has(y_scale_input) ? ops::Activation{} : op.activation)),
        has_x_zero_(op.has_x_zero),
        description_(describe_bytes(call, op, plan_, epilogue_, op.has_x_zero)),
        primitive_(call.context(), description_),
        weights_(op.weights->in(
            call.context(), description_.weights_desc(0),
            [&] { return describe_bytes(call, op, plan_, epilogue_, false).weights_desc(0); })),
        scales_(onednn::layout_of({call.input(scale_input).size()}, {1})) {}

  void operator()(Call& call) const {
    const Context& context = call.context();
    const Tensor scale = contiguous(context, call.input(scale_input));
    const std::int32_t x_zero = zero_point(call, x_zero_input);
    const Tensor x = plan_.operand(context, call.input(0), static_cast<std::uint8_t>(x_zero));
    const std::int32_t y_zero = zero_point(call, y_zero_input);
    epilogue_.run_in_place(call, [&](const float* bias, void* y) {
      primitive_.run({{DNNL_ARG_SRC, data_of(x)},
                      {DNNL_ARG_WEIGHTS, weights_->data()},
                      {DNNL_ARG_BIAS, bias},
                      {DNNL_ARG_DST, y},
                      {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, data_of(scale), &scales_},
                      {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, has_x_zero_ ? &x_zero : nullptr,
                       &one_integer_},
                      {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_DST,
                       call.has(y_zero_input) ? &y_zero : nullptr, &one_integer_}});
    });
  }

 private:
  BytePlan plan_;
  Epilogue epilogue_;
  bool has_x_zero_;
  dnnl::primitive_desc description_;
  onednn::Primitive primitive_;
  BufferRef weights_;
  onednn::Layout scales_;
  onednn::Layout one_integer_ = onednn::layout_of({1}, {1}, Element::s32);
};

template <bool pads>
Step prepare_bytes(const ByteProduct& op, const Call& call) {
  return ByteStep(call, op, pads);
}

bool has_window(const ByteProduct& op, const Blueprint& /*blueprint*/) { return !op.is_matmul; }

constexpr auto byte_algorithms = std::to_array<Algorithm<ByteProduct>>({
    {"onednn-int8-padded", has_window, has_unsafe_padding, only_prepared<prepare_bytes<true>>},
    {"onednn-int8", nullptr, nullptr, only_prepared<prepare_bytes<false>>},
});

}  // namespace

Kernel build_int8_on_onednn(const Int8Product& product, Blueprint& blueprint) {
  ByteProduct op{product};
  const Tensor given = blueprint.absorb(1);
  op.weights = std::make_shared<BytePackings>(given, byte_filters(op, given.shape()));
  const ir::Edge* const zero = blueprint.input(x_zero_input);
  op.has_x_zero =
      zero != nullptr && (!zero->constant || *data_of<std::uint8_t>(zero->constant->load()) != 0);
  return build_from(byte_algorithms, op, blueprint);
}

}  // namespace troupe::kernels::cpu
