#include "graph/gradients/normalization.hpp"

#include "graph/ir/gradient_ops.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

Term mean_along(Term x, Term axes) { return emit(ops::ReduceMean{true, true}, {x, axes}); }

Term sum_along(Term x, std::int64_t axis) {
  return emit(ops::ReduceSum{}, {x, x.integers({axis})});
}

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
  const Term by_group = emit(ops::Concat{}, {x.integers({0}), groups, x.integers({-1})});
  const auto [value, gradient] =
      standardised(emit(ops::Reshape{}, {x, by_group}),
                   emit(ops::Reshape{}, {dy * scale, by_group}), x.integers({2}), epsilon);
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

}  // namespace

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
    const Term planes = emit(ops::Unsqueeze{}, {(x * x).reshaped({0, 0, -1}), x.integers({1})});
    const Term base = emit(nearby, {planes}).reshaped_like(x) * alpha + bias;
    return Terms{x / emit(ops::Pow{}, {base, x.number(beta)})};
  });
}

Terms softmax_gradient(Backward& node) {
  const Term y = node.output();
  const Term weighted = node.gradient() * y;
  return {weighted - y * sum_along(weighted, node.op<ops::Softmax>().axis)};
}

Terms log_softmax_gradient(Backward& node) {
  const Term dy = node.gradient();
  return {dy - emit(ops::Exp{}, {node.output()}) * sum_along(dy, node.op<ops::LogSoftmax>().axis)};
}

}  // namespace troupe::ir
