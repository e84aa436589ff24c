#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

constexpr std::string_view epsilon_doc = "Added to the variance, so that it is never zero.";
constexpr std::string_view stash_doc = "The least precision of the statistics.";

/// Checks that every input from `first` on has one element per channel.
void check_per_channel(const Inference& node, std::size_t first) {
  node.require_rank(0, 2, Shape::max_rank);
  for (std::size_t input = first; input < node.input_count(); ++input) {
    node.require_rank(input, 1, 1);
    unify(node.shape(input)[0], node.shape(0)[1], "the length of a parameter and the channels");
  }
}

void per_channel_shape(Inference& node) {
  check_per_channel(node, 1);
  same_shape(node);
}

void batch_norm_gradient_shape(Inference& node) {
  check_per_channel(node, 2);
  require(can_agree(node.shape(0), node.shape(1)), "dy and X must have the same shape");
  node.set_shape(0, node.shape(1));
  node.set_shape(1, node.shape(2));
  node.set_shape(2, node.shape(2));
}

void batch_norm_shape(Inference& node) {
  per_channel_shape(node);
  require(node.op<ops::BatchNormalization>().training_mode || node.output_count() == 1,
          "it has running statistics to output only in training_mode");
  for (std::size_t output = 1; output < node.output_count(); ++output) {
    node.set_shape(output, node.shape(3));
  }
}

void group_norm_shape(Inference& node) {
  per_channel_shape(node);
  const std::int64_t groups = node.op<ops::GroupNormalization>().num_groups;
  require(groups > 0, "num_groups is {}, but must be positive", groups);
  divide_dim(node.shape(0)[1], groups, "a channel count");
}

template <class Op>
void trailing_axes_shape(Inference& node) {
  const Shape& x = node.shape(0);
  const std::size_t axis = checked_axis(node.op<Op>().axis, x.rank());
  for (std::size_t input = 1; input < node.input_count(); ++input) {
    require_broadcasts_to(node.shape(input), x);
  }
  const Shape statistics = x.slice(0, axis).concat(Shape::filled(x.rank() - axis, 1));
  node.set_shape(0, x);
  node.set_shape(1, statistics);
  node.set_shape(2, statistics);
}

template <class Op>
Declaration over_trailing_axes(OpRegistry& registry, std::string_view name,
                               std::string_view summary) {
  return registry.define<Op>(name, summary)
      .input("X", dtypes::floats, "The tensor to normalise.")
      .attribute("axis", &Op::axis, "The first of the axes that are normalised together.")
      .attribute("epsilon", &Op::epsilon, epsilon_doc)
      .attribute("stash_type", &Op::stash_type, stash_doc)
      .shapes(trailing_axes_shape<Op>);
}

template <class Op>
Declaration along_axis(OpRegistry& registry, std::string_view name, std::string_view summary) {
  return registry.define<Op>(name, summary)
      .input("input", dtypes::floats, "The tensor to normalise.")
      .attribute("axis", &Op::axis, "The axis to normalise along.")
      .output("output")
      .shapes([](Inference& node) {
        checked_axis(node.op<Op>().axis, node.rank(0));
        same_shape(node);
      });
}

DType statistics_dtype(const Inference& node) {
  return node.op<ops::LayerNormalization>().stash_type;
}

void lrn_shape(Inference& node) {
  node.require_rank(0, 3, Shape::max_rank);
  require(node.op<ops::LRN>().size > 0, "size is {}, but must be positive",
          node.op<ops::LRN>().size);
  same_shape(node);
}

Term mean_along(Term x, Term axes) { return emit(ops::ReduceMean{true, true}, {x, axes}); }

/// Squares of 16-bit floats overflow too soon.
Term wide(Term x) { return x.as(accumulator_of(x.dtype())); }

struct Standardised {
  Term value;
  /// Of the input.
  Term gradient;
};

/// `dy` is the gradient of the standardised value. Unless it `centres`, the mean stays in.
Standardised standardised(Term x, Term dy, Term axes, float epsilon, bool centres = true) {
  if (centres) x = x - mean_along(x, axes);
  const Term factor = 1 / square_root(mean_along(x * x, axes) + epsilon);
  const Term value = x * factor;
  const Term along = value * mean_along(dy * value, axes);
  return {value, ((centres ? dy - mean_along(dy, axes) : dy) - along) * factor};
}

/// A parameter with one element for each channel, ready to broadcast over `x`.
Term over_channels(Term parameter, Term x) {
  Integers dims(x.rank() - 1, 1);
  dims.front() = -1;
  return parameter.as(x.dtype()).reshaped(dims);
}

/// Those of the input, the scale and the bias, where each sample has its channels in `groups`.
Terms grouped_gradient(const Backward& node, Term groups, float epsilon) {
  const Term x = wide(node.input(0));
  const Term dy = wide(node.gradient());
  const Term scale = over_channels(node.input(1), x);
  const Term by_group = x.list({0, groups, -1});
  const auto grouped = [&](Term all) { return emit(ops::Reshape{}, {all, by_group}); };
  const auto [value, gradient] =
      standardised(grouped(x), grouped(dy * scale), x.integers({2}), epsilon);
  return {gradient.reshaped_like(x),
          (dy * value.reshaped_like(x)).summed_like(scale).reshaped({-1}),
          dy.summed_like(scale).reshaped({-1})};
}

Terms trailing_gradient(const Backward& node, std::int64_t axis, float epsilon, bool centres) {
  const Term x = wide(node.input(0));
  const Term dy = node.gradient().as(x.dtype());
  const Term scale = node.input(1);
  const auto [value, gradient] =
      standardised(x, dy * scale.as(x.dtype()), x.axes_from(axis), epsilon, centres);
  return {gradient, (dy * value).summed_like(scale),
          node.input(2) ? dy.summed_like(node.input(2)) : Term()};
}

/// The running statistics of training have no gradient.
Terms batch_norm_gradient(Backward& node) {
  const auto op = node.op<ops::BatchNormalization>();
  const Term x = node.input(0);
  if (op.training_mode) {
    if (!node.stored_gradient()) return {};
    return emit(
        ops::BatchNormGradient{op.epsilon},
        {node.gradient(), x, node.input(1), node.optional_output(3), node.optional_output(4)}, 3);
  }
  return node.through([&] {
    const auto parameter = [&](std::size_t input) { return over_channels(node.input(input), x); };
    const Term factor = parameter(1) / square_root(parameter(4) + op.epsilon);
    return Terms{(x - parameter(3)) * factor + parameter(2)};
  });
}

Terms group_norm_gradient(Backward& node) {
  const auto& op = node.op<ops::GroupNormalization>();
  return grouped_gradient(node, node.input().integers({op.num_groups}), op.epsilon);
}

Terms instance_norm_gradient(Backward& node) {
  return grouped_gradient(node, node.input(1).shape(),
                          node.op<ops::InstanceNormalization>().epsilon);
}

Terms layer_norm_gradient(Backward& node) {
  if (node.stored_gradient(1) || node.stored_gradient(2)) {
    fail(ErrorCode::unsupported, "its outputs Mean and InvStdDev have no gradient");
  }
  const auto& op = node.op<ops::LayerNormalization>();
  return trailing_gradient(node, op.axis, op.epsilon, true);
}

Terms rms_norm_gradient(Backward& node) {
  const auto& op = node.op<ops::RMSNormalization>();
  return trailing_gradient(node, op.axis, op.epsilon, false);
}

Terms lp_norm_gradient(Backward& node) {
  return node.through([&] {
    const auto [axis, p] = node.op<ops::LpNormalization>();
    const Term x = node.input();
    const Terms operands{x, x.integers({axis})};
    const Term norm = p == 1 ? emit(ops::ReduceL1{}, operands) : emit(ops::ReduceL2{}, operands);
    return Terms{x / where(equals(norm, 0), 1, norm)};
  });
}

Terms lrn_gradient(Backward& node) {
  return node.through([&] {
    const auto [size, alpha, beta, bias] = node.op<ops::LRN>();
    const Term x = node.input();
    const ops::AveragePool nearby{
        .window = {.kernel_shape = {size, 1}, .pads = {(size - 1) / 2, 0, size / 2, 0}},
        .count_include_pad = true};
    const Term planes = (x * x).reshaped({0, 0, -1}).unsqueezed({1});
    const Term base = emit(nearby, {planes}).reshaped_like(x) * alpha + bias;
    return Terms{x / emit(ops::Pow{}, {base, x.number(beta)})};
  });
}

Terms softmax_gradient(Backward& node) {
  const Term y = node.output();
  const Term weighted = node.gradient() * y;
  return {weighted - y * weighted.summed({node.op<ops::Softmax>().axis})};
}

Terms log_softmax_gradient(Backward& node) {
  const Term dy = node.gradient();
  return {dy - emit(ops::Exp{}, {node.output()}) * dy.summed({node.op<ops::LogSoftmax>().axis})};
}

}  // namespace

void define_normalization(OpRegistry& registry) {
  using dtypes::floats;
  using BatchNorm = ops::BatchNormalization;
  using GroupNorm = ops::GroupNormalization;

  registry
      .define<BatchNorm>("BatchNormalization",
                         "Standardises each channel, then scales and shifts it.")
      .input("X", floats, "Of shape [N, C, ...].")
      .input("scale", floats, "A factor for each channel.")
      .input("B", like(1), "A bias for each channel.")
      .input("input_mean", floats, "The running mean of each channel.")
      .input("input_var", like(3), "The running variance of each channel.")
      .attribute("epsilon", &BatchNorm::epsilon, epsilon_doc)
      .attribute("momentum", &BatchNorm::momentum, "How much of the old statistics is kept.")
      .attribute("training_mode", &BatchNorm::training_mode,
                 "Whether the batch's own statistics are used.")
      .output("Y")
      .optional_output("running_mean", like(3))
      .optional_output("running_var", like(3))
      .optional_output("saved_mean", like(3))
      .optional_output("saved_var", like(3))
      .shapes(batch_norm_shape)
      .gradient(batch_norm_gradient)
      .traits({.strided = true, .keeps_layout = true});
  registry
      .define<ops::BatchNormGradient>("BatchNormGradient",
                                      "BatchNormalization's gradients in training.")
      .input("dy", floats)
      .input("X", like(0))
      .input("scale", floats)
      .input("mean", floats)
      .input("variance", like(3))
      .attribute("epsilon", &ops::BatchNormGradient::epsilon, epsilon_doc)
      .output("dX")
      .output("dscale", like(2))
      .output("dB", like(2))
      .shapes(batch_norm_gradient_shape)
      .traits({.strided = true, .keeps_layout = true, .internal = true});

  registry
      .define<GroupNorm>("GroupNormalization", "Standardises each group of each sample's channels.")
      .input("X", floats, "Of shape [N, C, ...].")
      .input("scale", like(0), "A factor for each channel.")
      .input("bias", like(0), "A bias for each channel.")
      .attribute("num_groups", &GroupNorm::num_groups, "How many groups the channels form.")
      .required()
      .attribute("epsilon", &GroupNorm::epsilon, epsilon_doc)
      .attribute("stash_type", &GroupNorm::stash_type, stash_doc)
      .output("Y")
      .shapes(group_norm_shape)
      .gradient(group_norm_gradient)
      .traits({.strided = true, .keeps_layout = true});

  registry
      .define<ops::InstanceNormalization>("InstanceNormalization",
                                          "Standardises each channel of each sample.")
      .input("input", floats, "Of shape [N, C, ...].")
      .input("scale", like(0), "A factor for each channel.")
      .input("B", like(0), "A bias for each channel.")
      .attribute("epsilon", &ops::InstanceNormalization::epsilon, epsilon_doc)
      .output("output")
      .shapes(per_channel_shape)
      .gradient(instance_norm_gradient)
      .traits({.strided = true, .keeps_layout = true});

  over_trailing_axes<ops::LayerNormalization>(registry, "LayerNormalization",
                                              "Standardises the last axes, then scales and shifts.")
      .input("Scale", like(0), "Factors, which are broadcast.")
      .optional_input("B", like(0), "Biases, which are broadcast.")
      .output("Y")
      .optional_output("Mean", statistics_dtype)
      .optional_output("InvStdDev", statistics_dtype)
      .gradient(layer_norm_gradient);

  over_trailing_axes<ops::RMSNormalization>(
      registry, "RMSNormalization", "Divides the last axes by their root mean square, then scales.")
      .input("scale", floats, "Factors, which are broadcast.")
      .output("Y", like(1))
      .gradient(rms_norm_gradient);

  along_axis<ops::LpNormalization>(registry, "LpNormalization",
                                   "Divides by the norm along an axis.")
      .attribute("p", &ops::LpNormalization::p, "Which norm: 1 or 2.")
      .gradient(lp_norm_gradient);
  along_axis<ops::Softmax>(registry, "Softmax", "Exponentials that sum to 1 along an axis.")
      .gradient(softmax_gradient);
  along_axis<ops::LogSoftmax>(registry, "LogSoftmax", "The logarithm of Softmax.")
      .gradient(log_softmax_gradient);

  registry.define<ops::LRN>("LRN", "Divides by `(bias + alpha * mean square nearby) ^ beta`.")
      .input("X", floats, "Of shape [N, C, ...].")
      .attribute("size", &ops::LRN::size, "How many neighbouring channels count.")
      .required()
      .attribute("alpha", &ops::LRN::alpha, "The scale.")
      .attribute("beta", &ops::LRN::beta, "The exponent.")
      .attribute("bias", &ops::LRN::bias, "The offset.")
      .output("Y")
      .shapes(lrn_shape)
      .gradient(lrn_gradient);
}

}  // namespace troupe::ir
