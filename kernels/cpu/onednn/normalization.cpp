#include "kernels/cpu/onednn/normalization.hpp"

#include "graph/ir/gradient_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu::onednn {
namespace {

using Flags = dnnl::normalization_flags;
constexpr auto inference = dnnl::prop_kind::forward_inference;

/// Whether every input is float32, and those from `first_parameter` on are contiguous.
bool has_plain_inputs(const Call& call, std::size_t first_parameter) {
  bool plain = true;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    plain &= call.input(index).dtype() == DType::float32 &&
             (index < first_parameter || call.input(index).is_contiguous());
  }
  return plain;
}

bool is_plain_float32(const Call& call) {
  return call.output_count() == 1 && has_plain_inputs(call, 1);
}

/// oneDNN adds up a mean in one long chain, whose error grows with the root of its length. This
/// says whether that could come to 1e-4 of a deviation, as it does for large images far from zero.
bool is_in_doubt(const Tensor& x, const Tensor& mean, const Tensor& variance, float epsilon) {
  const auto terms = static_cast<float>(x.size()) / static_cast<float>(mean.size());
  for (std::int64_t index = 0; index < mean.size(); ++index) {
    const float centre = data_of<float>(mean)[index];
    if (centre * centre * terms > 4e6F * (data_of<float>(variance)[index] + epsilon)) return true;
  }
  return false;
}

/// Runs a primitive that finds `count` means and variances, and standardises the first input by
/// them in the layout `strides`. The next two inputs are its scale and shift. If the statistics are
/// in doubt it gives nothing, and sets no output.
std::optional<Moments> standardise_with(const Primitive& primitive, Call& call,
                                        const Strides& strides, std::int64_t count, float epsilon) {
  const Context& context = call.context();
  const Tensor x = in_layout(context, call.input(0), strides);
  const Tensor y = context.allocate(DType::float32, x.shape(), strides);
  Moments found{context.allocate(DType::float32, {count}),
                context.allocate(DType::float32, {count})};
  primitive.run({{DNNL_ARG_SRC, data_of(x)},
                 {DNNL_ARG_DST, data_of(y)},
                 {DNNL_ARG_SCALE, data_of(call.input(1))},
                 {DNNL_ARG_SHIFT, data_of(call.input(2))},
                 {DNNL_ARG_MEAN, data_of(found.mean)},
                 {DNNL_ARG_VARIANCE, data_of(found.variance)}});
  if (is_in_doubt(x, found.mean, found.variance, epsilon)) return std::nullopt;
  call.set_output(0, y);
  return found;
}

/// Empty if oneDNN cannot do it. The channels are last, where it is fastest.
dnnl::batch_normalization_forward::primitive_desc describe_training(const Call& call,
                                                                    float epsilon) {
  const Shape& shape = call.output_shape();
  if (shape.rank() > 5 || call.input(0).size() == 0) return {};
  const Layout layout = layout_of(shape, channels_last(shape));
  return {engine(call.context()),
          dnnl::prop_kind::forward_training,
          layout,
          layout,
          epsilon,
          Flags::use_scale | Flags::use_shift,
          attributes(),
          true};
}

}  // namespace

Step batch_norm_in_training(const Call& call, void (*finish)(Call&, const Moments&), Step general) {
  const float epsilon = call.op<ops::BatchNormalization>().epsilon;
  const auto description = describe_training(call, epsilon);
  if (!description || !has_plain_inputs(call, 1)) return general;
  return [primitive = Primitive(call.context(), description), finish, general = std::move(general),
          strides = channels_last(call.output_shape()), epsilon](Call& each) {
    const auto found = standardise_with(primitive, each, strides, each.input(1).size(), epsilon);
    if (!found) return general(each);
    finish(each, *found);
  };
}

Step batch_norm_gradient(const Call& call) {
  const float epsilon = call.op<ops::BatchNormGradient>().epsilon;
  const auto forward = describe_training(call, epsilon);
  if (!forward || !has_plain_inputs(call, 2)) return nullptr;
  const Layout layout = forward.src_desc();
  const dnnl::batch_normalization_backward::primitive_desc description(
      engine(call.context()), dnnl::prop_kind::backward, layout, layout, layout, epsilon,
      Flags::use_scale | Flags::use_shift, forward, attributes(), true);
  if (!description) return nullptr;
  return [primitive = Primitive(call.context(), description),
          strides = channels_last(call.output_shape())](Call& each) {
    const Tensor dy = in_layout(each.context(), each.input(0), strides);
    const Tensor x = in_layout(each.context(), each.input(1), strides);
    primitive.run({{DNNL_ARG_DIFF_DST, data_of(dy)},
                   {DNNL_ARG_SRC, data_of(x)},
                   {DNNL_ARG_SCALE, data_of(each.input(2))},
                   {DNNL_ARG_MEAN, data_of(each.input(3))},
                   {DNNL_ARG_VARIANCE, data_of(each.input(4))},
                   {DNNL_ARG_DIFF_SRC, data_of(each.output(0, strides))},
                   {DNNL_ARG_DIFF_SCALE, data_of(each.output(1))},
                   {DNNL_ARG_DIFF_SHIFT, data_of(each.output(2))}});
  };
}

Step group_norm(const Call& call, std::int64_t groups, float epsilon, Step general) {
  const Shape& shape = call.output_shape();
  if (!is_plain_float32(call) || shape.rank() > 5) return general;
  const Strides strides = call.input(0).is_contiguous() ? row_major(shape) : channels_last(shape);
  const Layout layout = layout_of(shape, strides);
  // Only in training does it give its statistics.
  const dnnl::group_normalization_forward::primitive_desc description(
      engine(call.context()), dnnl::prop_kind::forward_training, layout, layout, groups, epsilon,
      Flags::use_scale | Flags::use_shift, attributes(), true);
  if (!description) return general;
  return [primitive = Primitive(call.context(), description), general = std::move(general), strides,
          count = shape[0] * groups, epsilon](Call& each) {
    if (!standardise_with(primitive, each, strides, count, epsilon)) general(each);
  };
}

Step softmax(const Call& call, std::size_t axis, bool logarithmic) {
  if (!is_plain_float32(call)) return nullptr;
  const Shape& shape = call.output_shape();
  const Layout lines = contiguous_layout(
      {shape.slice(0, axis).element_count(), shape[axis], shape.slice(axis + 1).element_count()});
  const auto algorithm =
      logarithmic ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate;
  const dnnl::softmax_forward::primitive_desc description(
      engine(call.context()), inference, algorithm, lines, lines, 1, attributes(), true);
  if (!description) return nullptr;
  return [primitive = Primitive(call.context(), description)](Call& each) {
    const bool overwrites = is_sole_owner(each.input(0));
    const Tensor x = contiguous(each.context(), each.input(0));
    const Tensor y = overwrites ? x : each.output();
    primitive.run({{DNNL_ARG_SRC, data_of(x)}, {DNNL_ARG_DST, data_of(y)}});
    each.set_output(0, y);
  };
}

}  // namespace troupe::kernels::cpu::onednn
