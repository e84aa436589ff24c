#include <cmath>
#include <limits>
#include <numbers>

#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Checks `op` against `exact` on numbers of every size and sign.
void check_accuracy(const std::any& op, double (*exact)(double), double absolute = 0) {
  std::vector<float> inputs{0, not_a_number};
  for (int step = -3000; step < 800; ++step) {
    inputs.push_back(std::exp2(static_cast<float>(step) / 100));
    inputs.push_back(-inputs.back());
  }
  const Tensor outputs = evaluate(op, {Tensor::of<float>({std::ssize(inputs)}, inputs)});
  std::vector<float> wrong;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto expected = static_cast<float>(exact(inputs[index]));
    const float actual = outputs.values<float>()[index];
    const bool right = actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
                       std::abs(actual - expected) <= 1e-6 * std::abs(expected) + absolute + 1e-37;
    if (!right) wrong.push_back(inputs[index]);
  }
  CAPTURE(op.type().name());
  CAPTURE(wrong);
  CHECK(wrong.empty());
}

}  // namespace

TEST_CASE("Vector functions agree with the standard library", "[elementwise]") {
  const EveryInstructionSet each;
  check_accuracy(ops::Exp{}, [](double x) { return std::exp(x); });
  check_accuracy(ops::Tanh{}, [](double x) { return std::tanh(x); });
  check_accuracy(ops::Erf{}, [](double x) { return std::erf(x); });
  check_accuracy(ops::Sigmoid{}, [](double x) { return 1 / (1 + std::exp(-x)); });
  check_accuracy(
      ops::Gelu{}, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 5e-7);
  check_accuracy(ops::Swish{}, [](double x) { return x / (1 + std::exp(-x)); }, 1e-7);
  check_accuracy(
      ops::Gelu{ops::Gelu::Approximate::tanh},
      [](double x) {
        return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) /
               2;
      },
      2e-7);
  check_accuracy(ops::Round{}, [](double x) { return std::nearbyint(x); });

  const Tensor extremes = floats({-infinity, infinity});
  CHECK(evaluate(ops::Exp{}, {extremes}) == floats({0, infinity}));
  CHECK(evaluate(ops::Tanh{}, {extremes}) == floats({-1, 1}));
  CHECK(evaluate(ops::Erf{}, {extremes}) == floats({-1, 1}));
  CHECK(evaluate(ops::Sigmoid{}, {extremes}) == floats({0, 1}));
}

TEST_CASE("Arithmetic, comparison and selection work on every number type and length",
          "[elementwise]") {
  const EveryInstructionSet each;
  const DType dtype = GENERATE(DType::float16, DType::float32, DType::float64, DType::int8,
                               DType::int16, DType::int32, DType::int64, DType::uint8,
                               DType::uint16, DType::uint32, DType::uint64);
  const std::int64_t length = GENERATE(1, 7, 133);
  CAPTURE(to_string(dtype), length);
  const auto series = [&](auto term) {
    std::vector<std::int64_t> values(length);
    for (std::int64_t index = 0; index < length; ++index) values[index] = term(index % 11);
    return Tensor::of<std::int64_t>({length}, values).cast(dtype);
  };
  using N = std::int64_t;
  const Tensor x = series([](N n) { return n; });
  const Tensor three = Tensor::scalar(3).cast(dtype);

  CHECK(evaluate(ops::Add{}, {x, three}) == series([](N n) { return n + 3; }));
  CHECK(evaluate(ops::Mul{}, {x, x}) == series([](N n) { return n * n; }));
  CHECK(evaluate(ops::Mod{true}, {x, three}) == series([](N n) { return n % 3; }));
  CHECK(evaluate(ops::Min{}, {three, x}) == series([](N n) { return std::min<N>(n, 3); }));
  const Tensor above = evaluate(ops::Greater{}, {x, three});
  CHECK(above.cast(dtype) == series([](N n) { return n > 3 ? 1 : 0; }));
  CHECK(evaluate(ops::Where{}, {above, x, three}) == series([](N n) { return std::max<N>(n, 3); }));
}

TEST_CASE("NaN comes through the functions that pick among values", "[elementwise]") {
  const EveryInstructionSet each;
  const Tensor left = floats({not_a_number, 1, 2});
  const Tensor right = floats({1, not_a_number, 3});
  CHECK_THAT(evaluate(ops::Max{}, {left, right}), Near(floats({not_a_number, not_a_number, 3})));
  CHECK_THAT(evaluate(ops::Min{}, {left, right}), Near(floats({not_a_number, not_a_number, 2})));
  CHECK_THAT(evaluate(ops::Relu{}, {left}), Near(left));
  CHECK_THAT(evaluate(ops::Clip{}, {left, Tensor::scalar(0.0F), Tensor::scalar(1.0F)}),
             Near(floats({not_a_number, 1, 1})));
}

TEST_CASE("Integer arithmetic never traps", "[elementwise]") {
  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
  CHECK(evaluate(ops::Div{}, {integers({least, -7}), integers({-1, 2})}) == integers({least, -3}));
  CHECK(evaluate(ops::Mod{}, {integers({least, -7, 7}), integers({-1, 2, -2})}) ==
        integers({0, 1, -1}));
  CHECK(evaluate(ops::Pow{}, {integers({3, 2, -1}), integers({39, -1, -3})}) ==
        integers({4052555153018976267, 0, -1}));
  CHECK_FAILS(evaluate(ops::Div{}, {integers({1}), integers({0})}), invalid_argument,
              "integer division by zero");
  // Long enough to be spread over threads.
  const Tensor zeros = Tensor::zeros(DType::int32, {1 << 18});
  CHECK_FAILS(evaluate(ops::Mod{}, {zeros, zeros}), invalid_argument, "integer division by zero");
}

TEST_CASE("Shapes broadcast, scalars and empty tensors included", "[elementwise]") {
  CHECK(evaluate(ops::Sub{}, {floats({2, 1}, {10, 20}), floats({1, 2, 3})}) ==
        floats({2, 3}, {9, 8, 7, 19, 18, 17}));
  CHECK(evaluate(ops::Div{}, {Tensor::scalar(1.0F), Tensor::scalar(4.0F)}) ==
        Tensor::scalar(0.25F));
  CHECK(evaluate(ops::Add{}, {floats({0, 1}, {}), floats({1, 2})}).shape() == Shape{0, 2});
}

TEST_CASE("A long sum keeps its precision", "[reductions]") {
  const Tensor tenths = evaluate(ops::ConstantOfShape{floats({0.1F})}, {integers({3'000'001, 2})});
  CHECK_THAT(evaluate(ops::ReduceSum{}, {tenths, integers({0})}),
             Near(floats({1, 2}, {300'000.1F, 300'000.1F}), 1e-6));
}

TEST_CASE("An operand may repeat along many short rows", "[elementwise]") {
  const std::int64_t channels = GENERATE(3, 17, 64);
  const Tensor pixels = random({2, 701, channels});
  const Tensor means = random({2, 1, channels});
  std::vector<float> expected;
  for (std::int64_t index = 0; index < pixels.size(); ++index)
    expected.push_back(
        means.values<float>()[index / (701 * channels) * channels + index % channels] -
        pixels.values<float>()[index]);
  CHECK(evaluate(ops::Sub{}, {means, pixels}) == Tensor::of<float>(pixels.shape(), expected));
}

}  // namespace troupe::test
