#include <numbers>

#include "graph/ops/math/elementwise.hpp"

namespace troupe::ir {
namespace {

/// For a tensor followed by two optional scalars.
void shape_with_scalars(Inference& node) {
  node.require_scalar(1);
  node.require_scalar(2);
  same_shape(node);
  node.set_shape(1, node.shape(0));
}

void prelu_shape(Inference& node) {
  require_broadcasts_to(node.shape(1), node.shape(0));
  same_shape(node);
}

Term sigmoid_of(Term x) { return emit(ops::Sigmoid{}, {x}); }

Terms celu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(x > 0, dy, dy * (y / node.op<ops::Celu>().alpha + 1))};
}

Terms clip_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  const Term is_inside = equals(x, y);
  const Term outside = where(is_inside, 0, dy);
  if (!node.input(2)) return {where(is_inside, dy, 0), outside};
  const Term is_high = equals(y, node.input(2).reshaped({}));
  return {where(is_inside, dy, 0), where(is_high, 0, outside), where(is_high, outside, 0)};
}

Terms dropout_gradient(Backward& node) {
  const Term dy = node.gradient();
  if (!node.input(2)) return {dy};
  const Term ratio = node.input(1) ? node.input(1).as(dy.dtype()).reshaped({}) : dy.number(0.5);
  const Term kept = where(node.input(2).reshaped({}), 1 - ratio, 1);
  return {where(node.optional_output(1), dy / kept, 0)};
}

Terms elu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(x > 0, dy, dy * (y + node.op<ops::Elu>().alpha))};
}

Terms gelu_gradient(Backward& node) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const auto [x, y, dy] = slope_at(node);
  const Term square = x * x;
  if (node.op<ops::Gelu>().approximate == ops::Gelu::Approximate::none) {
    const Term share = emit(ops::Erf{}, {x / sqrt2}) * 0.5 + 0.5;
    return {dy * (share + x * emit(ops::Exp{}, {square * -0.5}) * (inv_sqrtpi / sqrt2))};
  }
  constexpr double linear = 2 * sqrt2 * inv_sqrtpi;
  constexpr double cubic = 0.044715 * linear;
  const Term share = sigmoid_of(x * (square * cubic + linear));
  return {dy * share * (x * (1 - share) * (square * (3 * cubic) + linear) + 1)};
}

Terms hard_sigmoid_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(y > 0, where(y < 1, dy * node.op<ops::HardSigmoid>().alpha, 0), 0)};
}

Term hard_swish_slope(Slope at) {
  return where(at.x > -3, where(at.x < 3, at.dy * (at.x / 3 + 0.5), at.dy), 0);
}

Terms leaky_relu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(x > 0, dy, dy * node.op<ops::LeakyRelu>().alpha)};
}

Term mish_slope(Slope at) {
  const Term gate = emit(ops::Tanh{}, {emit(ops::Softplus{}, {at.x})});
  return at.dy * (gate + at.x * (1 - gate * gate) * sigmoid_of(at.x));
}

Terms prelu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  const Term is_positive = x > 0;
  return {where(is_positive, dy, dy * node.input(1)), where(is_positive, 0, dy * x)};
}

Terms selu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  const auto [alpha, gamma] = node.op<ops::Selu>();
  return {dy * where(x > 0, gamma, y + static_cast<double>(gamma) * alpha)};
}

Terms shrink_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(emit(ops::Abs{}, {x}) > node.op<ops::Shrink>().lambd, dy, 0)};
}

Term softsign_slope(Slope at) {
  const Term divisor = emit(ops::Abs{}, {at.x}) + 1;
  return at.dy / (divisor * divisor);
}

Terms swish_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  const Term steep = x * node.op<ops::Swish>().alpha;
  const Term gate = sigmoid_of(steep);
  return {dy * gate * (steep * (1 - gate) + 1)};
}

Terms thresholded_relu_gradient(Backward& node) {
  const auto [x, y, dy] = slope_at(node);
  return {where(x > node.op<ops::ThresholdedRelu>().alpha, dy, 0)};
}

/// The commonest activations have an operator for their gradient, which takes one pass.
template <class Gradient>
Term in_one_pass(Slope at) {
  return emit(Gradient{}, {at.dy, at.y});
}

/// `curvature` gives the gradient of `y`, for gradients of gradients.
template <class Gradient>
void define_slope(OpRegistry& registry, std::string_view name, Term (*curvature)(Term dy, Term y)) {
  registry.define<Gradient>(name, "The gradient of an activation's input, given its output.")
      .input("dy", dtypes::floats)
      .input("y", like(0))
      .output("dx")
      .shapes(broadcast_shape)
      .gradient([curvature](Backward& node) {
        const Term outer = node.gradient();
        return Terms{emit(Gradient{}, {outer, node.input(1)}),
                     curvature(outer * node.input(0), node.input(1))};
      })
      .traits({.elementwise = true, .strided = true, .keeps_layout = true, .internal = true});
}

void define_gates(OpRegistry& registry) {
  unary(registry.define<ops::Relu>("Relu", "`max(X, 0)`."),
        dtypes::floats | dtypes::signed_integers)
      .gradient(by_formula(in_one_pass<ops::ReluGradient>));
  unary(registry.define<ops::Sigmoid>("Sigmoid", "`1 / (1 + exp(-X))`."))
      .gradient(by_formula(in_one_pass<ops::SigmoidGradient>));
  unary(registry.define<ops::Tanh>("Tanh", "The hyperbolic tangent."))
      .gradient(by_formula(in_one_pass<ops::TanhGradient>));
  define_slope<ops::ReluGradient>(registry, "ReluGradient", [](Term, Term) { return Term(); });
  define_slope<ops::SigmoidGradient>(registry, "SigmoidGradient",
                                     [](Term dy, Term y) { return dy * (1 - 2 * y); });
  define_slope<ops::TanhGradient>(registry, "TanhGradient",
                                  [](Term dy, Term y) { return -2 * dy * y; });
}

}  // namespace

void define_activations(OpRegistry& registry) {
  using dtypes::numbers;
  define_gates(registry);
  unary(registry.define<ops::Celu>("Celu", "`X` if positive, or else `alpha * expm1(X / alpha)`."))
      .attribute("alpha", &ops::Celu::alpha, "How far below zero it levels off.")
      .gradient(celu_gradient);
  unary(registry.define<ops::Clip>("Clip", "Limits `X` to the scalars `min` and `max`."), numbers)
      .optional_input("min", like(0), "The lower bound.")
      .optional_input("max", like(0), "The upper bound.")
      .shapes(shape_with_scalars)
      .gradient(clip_gradient);
  unary(registry.define<ops::Dropout>(
            "Dropout", "In training, zeroes a `ratio` of `X` and scales up the rest."))
      .optional_input("ratio", dtypes::floats, "A scalar; 0.5 by default.")
      .optional_input("training_mode", dtypes::boolean, "A scalar; false by default.")
      .attribute("seed", &ops::Dropout::seed, "If set, every call drops the same elements.")
      .optional_output("mask", DType::boolean)
      .shapes(shape_with_scalars)
      .gradient(dropout_gradient)
      .traits({.effectful = true});
  unary(registry.define<ops::Elu>("Elu", "`X` if positive, or else `alpha * expm1(X)`."))
      .attribute("alpha", &ops::Elu::alpha, "How far below zero it levels off.")
      .gradient(elu_gradient);
  unary(registry.define<ops::Gelu>("Gelu",
                                   "`X` times the standard normal distribution function of `X`."))
      .attribute("approximate", &ops::Gelu::approximate, "The formula.", {"none", "tanh"})
      .gradient(gelu_gradient);
  unary(registry.define<ops::HardSigmoid>("HardSigmoid", "`alpha * X + beta`, limited to [0, 1]."))
      .attribute("alpha", &ops::HardSigmoid::alpha, "The slope.")
      .attribute("beta", &ops::HardSigmoid::beta, "The value at zero.")
      .gradient(hard_sigmoid_gradient);
  unary(registry.define<ops::HardSwish>("HardSwish", "`X` times `X / 6 + 0.5` limited to [0, 1]."))
      .gradient(by_formula(hard_swish_slope));
  unary(registry.define<ops::LeakyRelu>("LeakyRelu", "`X` if positive, or else `alpha * X`."))
      .attribute("alpha", &ops::LeakyRelu::alpha, "The slope below zero.")
      .gradient(leaky_relu_gradient);
  unary(registry.define<ops::Mish>("Mish", "`X * tanh(softplus(X))`."))
      .gradient(by_formula(mish_slope));
  unary(registry.define<ops::PRelu>("PRelu", "`X` if positive, or else `slope * X`."), numbers)
      .input("slope", like(0), "The slopes below zero, which are broadcast.")
      .shapes(prelu_shape)
      .gradient(prelu_gradient);
  unary(registry.define<ops::Selu>("Selu", "`gamma * Elu(X)`."))
      .attribute("alpha", &ops::Selu::alpha, "As in Elu.")
      .attribute("gamma", &ops::Selu::gamma, "The scale.")
      .gradient(selu_gradient);
  unary(
      registry.define<ops::Shrink>("Shrink", "Moves large values towards 0, and zeroes the rest."),
      numbers)
      .attribute("bias", &ops::Shrink::bias, "How far they move.")
      .attribute("lambd", &ops::Shrink::lambd, "The largest magnitude that is zeroed.")
      .gradient(shrink_gradient);
  unary(registry.define<ops::Softplus>("Softplus", "`log(1 + exp(X))`."))
      .gradient(by_formula([](Slope at) { return at.dy * sigmoid_of(at.x); }));
  unary(registry.define<ops::Softsign>("Softsign", "`X / (1 + |X|)`."))
      .gradient(by_formula(softsign_slope));
  unary(registry.define<ops::Swish>("Swish", "`X * sigmoid(alpha * X)`."))
      .attribute("alpha", &ops::Swish::alpha, "The steepness.")
      .gradient(swish_gradient);
  unary(
      registry.define<ops::ThresholdedRelu>("ThresholdedRelu", "`X` if above `alpha`, or else 0."))
      .attribute("alpha", &ops::ThresholdedRelu::alpha, "The threshold.")
      .gradient(thresholded_relu_gradient);
}

}  // namespace troupe::ir
