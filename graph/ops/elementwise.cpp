#include "troupe/ops/elementwise.hpp"

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace): this file names every one of them.
using dtypes::floats;
using dtypes::integers;
using dtypes::numbers;

constexpr Traits elementwise{.elementwise = true, .strided = true, .keeps_layout = true};
constexpr Traits elementwise_move{
    .elementwise = true, .strided = true, .keeps_layout = true, .moves_elements = true};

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

DType cast_dtype(const Inference& node) {
  require(dtypes::all.contains(node.op<Cast>().to), "attribute to must name a dtype");
  return node.op<Cast>().to;
}

Declaration unary(Declaration op, DTypeSet accepted = floats, const DTypeRule& result = like(0)) {
  return op.input("X", accepted, "The input.")
      .output("Y", result)
      .shapes(same_shape)
      .traits(elementwise);
}

Declaration binary(Declaration op, DTypeSet accepted = numbers, const DTypeRule& result = like(0)) {
  op.input("A", accepted, "The left operand.")
      .input("B", like(0), "The right operand. The two are broadcast.")
      .output("C", result);
  return op.shapes(broadcast_shape).traits(elementwise);
}

void variadic(Declaration op, DTypeSet accepted) {
  op.variadic_input("data", accepted, "The operands, which are broadcast.")
      .output("result")
      .shapes(broadcast_shape)
      .traits(elementwise);
}

void define_functions(OpRegistry& registry) {
  unary(registry.define<Abs>("Abs", "The absolute value."), numbers);
  unary(registry.define<Acos>("Acos", "The inverse cosine."));
  unary(registry.define<Acosh>("Acosh", "The inverse hyperbolic cosine."));
  unary(registry.define<Asin>("Asin", "The inverse sine."));
  unary(registry.define<Asinh>("Asinh", "The inverse hyperbolic sine."));
  unary(registry.define<Atan>("Atan", "The inverse tangent."));
  unary(registry.define<Atanh>("Atanh", "The inverse hyperbolic tangent."));
  unary(registry.define<Ceil>("Ceil", "Rounds up."));
  unary(registry.define<Cos>("Cos", "The cosine."));
  unary(registry.define<Cosh>("Cosh", "The hyperbolic cosine."));
  unary(registry.define<Erf>("Erf", "The error function."), numbers);
  unary(registry.define<Exp>("Exp", "The exponential."));
  unary(registry.define<Floor>("Floor", "Rounds down."));
  unary(registry.define<Log>("Log", "The natural logarithm."));
  unary(registry.define<Neg>("Neg", "`-X`."), floats | dtypes::signed_integers);
  unary(registry.define<Reciprocal>("Reciprocal", "`1 / X`."));
  unary(registry.define<Round>("Round", "Rounds to the nearest integer, with ties to even."));
  unary(registry.define<Sign>("Sign", "-1, 0 or 1."), numbers);
  unary(registry.define<Sin>("Sin", "The sine."));
  unary(registry.define<Sinh>("Sinh", "The hyperbolic sine."));
  unary(registry.define<Sqrt>("Sqrt", "The square root."));
  unary(registry.define<Tan>("Tan", "The tangent."));
  unary(registry.define<Tanh>("Tanh", "The hyperbolic tangent."));
}

void define_activations(OpRegistry& registry) {
  unary(registry.define<Celu>("Celu", "`X` if positive, or else `alpha * expm1(X / alpha)`."))
      .attribute("alpha", &Celu::alpha, "How far below zero it levels off.");
  unary(registry.define<Clip>("Clip", "Limits `X` to the scalars `min` and `max`."), numbers)
      .optional_input("min", like(0), "The lower bound.")
      .optional_input("max", like(0), "The upper bound.")
      .shapes(shape_with_scalars);
  unary(registry.define<Dropout>("Dropout",
                                 "In training, zeroes a `ratio` of `X` and scales up the rest."))
      .optional_input("ratio", floats, "A scalar; 0.5 by default.")
      .optional_input("training_mode", dtypes::boolean, "A scalar; false by default.")
      .attribute("seed", &Dropout::seed, "If set, every call drops the same elements.")
      .optional_output("mask", DType::boolean)
      .shapes(shape_with_scalars)
      .traits({.effectful = true});
  unary(registry.define<Elu>("Elu", "`X` if positive, or else `alpha * expm1(X)`."))
      .attribute("alpha", &Elu::alpha, "How far below zero it levels off.");
  unary(
      registry.define<Gelu>("Gelu", "`X` times the standard normal distribution function of `X`."))
      .attribute("approximate", &Gelu::approximate, "The formula.", {"none", "tanh"});
  unary(registry.define<HardSigmoid>("HardSigmoid", "`alpha * X + beta`, limited to [0, 1]."))
      .attribute("alpha", &HardSigmoid::alpha, "The slope.")
      .attribute("beta", &HardSigmoid::beta, "The value at zero.");
  unary(registry.define<HardSwish>("HardSwish", "`X` times `X / 6 + 0.5` limited to [0, 1]."));
  unary(registry.define<LeakyRelu>("LeakyRelu", "`X` if positive, or else `alpha * X`."))
      .attribute("alpha", &LeakyRelu::alpha, "The slope below zero.");
  unary(registry.define<Mish>("Mish", "`X * tanh(softplus(X))`."));
  unary(registry.define<PRelu>("PRelu", "`X` if positive, or else `slope * X`."), numbers)
      .input("slope", like(0), "The slopes below zero, which are broadcast.")
      .shapes(prelu_shape);
  unary(registry.define<Relu>("Relu", "`max(X, 0)`."), floats | dtypes::signed_integers);
  unary(registry.define<Selu>("Selu", "`gamma * Elu(X)`."))
      .attribute("alpha", &Selu::alpha, "As in Elu.")
      .attribute("gamma", &Selu::gamma, "The scale.");
  unary(registry.define<Shrink>("Shrink", "Moves large values towards 0, and zeroes the rest."),
        numbers)
      .attribute("bias", &Shrink::bias, "How far they move.")
      .attribute("lambd", &Shrink::lambd, "The largest magnitude that is zeroed.");
  unary(registry.define<Sigmoid>("Sigmoid", "`1 / (1 + exp(-X))`."));
  unary(registry.define<Softplus>("Softplus", "`log(1 + exp(X))`."));
  unary(registry.define<Softsign>("Softsign", "`X / (1 + |X|)`."));
  unary(registry.define<Swish>("Swish", "`X * sigmoid(alpha * X)`."))
      .attribute("alpha", &Swish::alpha, "The steepness.");
  unary(registry.define<ThresholdedRelu>("ThresholdedRelu", "`X` if above `alpha`, or else 0."))
      .attribute("alpha", &ThresholdedRelu::alpha, "The threshold.");
}

void define_arithmetic(OpRegistry& registry) {
  binary(registry.define<Add>("Add", "`A + B`."));
  binary(registry.define<Sub>("Sub", "`A - B`."));
  binary(registry.define<Mul>("Mul", "`A * B`."));
  binary(registry.define<Div>("Div", "`A / B`. Integers round towards zero."));
  binary(registry.define<Mod>("Mod", "The remainder of `A / B`."))
      .attribute("fmod", &Mod::fmod, "Whether it has the sign of `A`, rather than that of `B`.");
  registry.define<Pow>("Pow", "`X` to the power `Y`.")
      .input("X", numbers, "The base.")
      .input("Y", numbers, "The exponent. The two are broadcast.")
      .output("Z")
      .shapes(broadcast_shape)
      .traits(elementwise);
  variadic(registry.define<Max>("Max", "The largest of the inputs."), numbers);
  variadic(registry.define<Min>("Min", "The smallest of the inputs."), numbers);
  variadic(registry.define<Mean>("Mean", "The mean of the inputs."), floats);
  variadic(registry.define<Sum>("Sum", "The sum of the inputs."), numbers);
}

void define_logic(OpRegistry& registry) {
  const DType truth = DType::boolean;
  binary(registry.define<Equal>("Equal", "`A == B`."), numbers | dtypes::boolean | dtypes::string,
         truth);
  binary(registry.define<Greater>("Greater", "`A > B`."), numbers, truth);
  binary(registry.define<GreaterOrEqual>("GreaterOrEqual", "`A >= B`."), numbers, truth);
  binary(registry.define<Less>("Less", "`A < B`."), numbers, truth);
  binary(registry.define<LessOrEqual>("LessOrEqual", "`A <= B`."), numbers, truth);
  unary(registry.define<IsNaN>("IsNaN", "Whether `X` is NaN."), floats | dtypes::float8s, truth);
  unary(registry.define<IsInf>("IsInf", "Whether `X` is infinite."), floats | dtypes::float8s,
        truth)
      .attribute("detect_negative", &IsInf::detect_negative, "Whether minus infinity counts.")
      .attribute("detect_positive", &IsInf::detect_positive, "Whether plus infinity counts.");

  binary(registry.define<And>("And", "Whether both are true."), dtypes::boolean);
  binary(registry.define<Or>("Or", "Whether either is true."), dtypes::boolean);
  binary(registry.define<Xor>("Xor", "Whether exactly one is true."), dtypes::boolean);
  unary(registry.define<Not>("Not", "Whether `X` is false."), dtypes::boolean);

  binary(registry.define<BitwiseAnd>("BitwiseAnd", "`A & B`."), integers);
  binary(registry.define<BitwiseOr>("BitwiseOr", "`A | B`."), integers);
  binary(registry.define<BitwiseXor>("BitwiseXor", "`A ^ B`."), integers);
  unary(registry.define<BitwiseNot>("BitwiseNot", "`~X`."), integers);
  binary(registry.define<BitShift>("BitShift", "`A` shifted by `B` bits."),
         dtypes::unsigned_integers)
      .attribute("direction", &BitShift::direction, "Which way.", {"LEFT", "RIGHT"})
      .required();

  registry.define<Where>("Where", "`X` where `condition` holds, and `Y` elsewhere.")
      .input("condition", dtypes::boolean, "Which to take. All three are broadcast.")
      .input("X", dtypes::addressable, "What to take where it is true.")
      .input("Y", like(1), "What to take where it is false.")
      .output("output", like(1))
      .shapes(broadcast_shape)
      .traits(elementwise_move);
}

template <class Op>
Declaration conversion(Declaration op, const DTypeRule& result) {
  return unary(op, dtypes::all, result)
      .attribute("saturate", &Op::saturate, "Whether 8-bit floats clamp what is too large.")
      .attribute("round_mode", &Op::round_mode, "How float8_e8m0 rounds.",
                 {"up", "down", "nearest"})
      .traits({.strided = true, .keeps_layout = true, .moves_elements = true});
}

}  // namespace

void define_elementwise(OpRegistry& registry) {
  define_functions(registry);
  define_activations(registry);
  define_arithmetic(registry);
  define_logic(registry);
  conversion<Cast>(registry.define<Cast>("Cast", "Converts to another dtype.")
                       .attribute("to", &Cast::to, "The dtype.")
                       .required(),
                   cast_dtype);
  conversion<CastLike>(registry.define<CastLike>("CastLike", "Converts to the dtype of `like`."),
                       like(1))
      .input("like", dtypes::all, "Any tensor of the dtype that is wanted.");
}

}  // namespace troupe::ir
