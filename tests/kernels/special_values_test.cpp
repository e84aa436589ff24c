// NaN, an infinity or a no-data value reaches exactly the outputs that depend on it.

#include <cmath>
#include <limits>

#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();
constexpr float endless = std::numeric_limits<float>::infinity();
constexpr float no_data = std::numeric_limits<float>::lowest();

Tensor planted(Tensor values, std::int64_t index, float value) {
  values.edit<float>()[index] = value;
  return values;
}

/// Builds a graph of one input.
using Layers = std::function<Symbol(Graph&, Symbol)>;

Model model_of(const Layers& layers, const Shape& shape, bool optimize = true) {
  Graph graph;
  graph.output("y", layers(graph, graph.input("x", DType::float32, shape)));
  return runtime().compile(graph, {.optimize = optimize});
}

Tensor result_of(const Layers& layers, const Tensor& x, bool optimize = true) {
  return model_of(layers, x.shape(), optimize).run({{"x", x}})["y"];
}

/// Each element is judged by its own size, so that a huge one excuses no other.
void check_each(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.shape() == expected.shape());
  const Tensor wanted = expected.cast(DType::float32).contiguous();
  int wrong = 0;
  for (std::int64_t at = 0; at < actual.size(); ++at) {
    const float a = actual.values<float>()[at];
    const float b = wanted.values<float>()[at];
    const bool agrees = std::isfinite(b) ? std::abs(a - b) <= 1e-4F * std::max(std::abs(b), 1.0F)
                                         : a == b || (std::isnan(a) && std::isnan(b));
    if (!agrees && wrong++ == 0) UNSCOPED_INFO("element " << at << " is " << a << ", not " << b);
  }
  CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("An outlier spoils no output of a 3x3 convolution whose window lacks it", "[special]") {
  const EveryInstructionSet each;
  const float outlier = GENERATE(quiet_nan, endless, -endless, no_data, -9999.0F);
  // Winograd's tiles are 4x4 for the first and 2x2 for the second.
  const Shape images = GENERATE(Shape{2, 17, 13, 14}, Shape{1, 17, 7, 8});
  CAPTURE(outlier, images);
  Tensor filters = random({17, 17, 3, 3});
  for (float& weight : filters.edit<float>()) weight = std::copysign(0.125F, weight) + weight / 16;
  // A pruned weight must cancel even the largest number exactly.
  if (outlier == no_data) filters.edit<float>()[4] = 0;
  const ops::Conv conv{{.pads = {1, 1, 1, 1}}};
  const Tensor x = planted(planted(random(images), 3 * images[3] + 3, outlier),
                           images.element_count() - 1, outlier);
  const Tensor sums = evaluate(conv, {x.cast(DType::float64), filters.cast(DType::float64)});

  const Layers alone = [&](Graph& g, Symbol in) { return g.add(conv, in, g.constant(filters)); };
  check_each(result_of(alone, x), sums);

  const Tensor residual = random(images);
  const Layers fused = [&](Graph& g, Symbol in) {
    return g.add(ops::LeakyRelu{}, g.add(ops::Add{}, alone(g, in), g.constant(residual)));
  };
  check_each(
      result_of(fused, x),
      evaluate(ops::LeakyRelu{}, {evaluate(ops::Add{}, {sums, residual.cast(DType::float64)})}));
}

TEST_CASE("An infinite weight of a 3x3 convolution gives infinities, not NaN", "[special]") {
  const Tensor filters = planted(random({16, 16, 3, 3}), 0, endless);
  const Tensor x = random({1, 16, 16, 16});
  check_each(
      result_of([&](Graph& g, Symbol in) { return g.add(ops::Conv{}, in, g.constant(filters)); },
                x),
      evaluate(ops::Conv{}, {x.cast(DType::float64), filters.cast(DType::float64)}));
}

TEST_CASE("NaN comes through the activation of any convolution", "[special]") {
  const std::any activation = GENERATE(std::any(ops::Relu{}), ops::HardSigmoid{}, ops::Sigmoid{},
                                       ops::Tanh{}, ops::HardSwish{}, ops::Gelu{});
  const auto [images, filters, groups] = GENERATE(table<Shape, Shape, std::int64_t>(
      {{{1, 4, 5, 5}, {4, 2, 3, 3}, 2}, {{1, 3, 4, 4, 4}, {5, 3, 2, 2, 2}, 1}}));
  CAPTURE(activation.type().name(), images);
  const ops::Conv conv{.group = groups};
  const Tensor weights = random(filters);
  const Tensor x = planted(random(images), 0, quiet_nan);
  const Layers layers = [&](Graph& g, Symbol in) {
    return g.add_node(activation, {g.add(conv, in, g.constant(weights))}).front();
  };
  const Tensor y = result_of(layers, x);
  CHECK(std::isnan(y.values<float>()[0]));
  check_each(y, evaluate(activation,
                         {evaluate(conv, {x.cast(DType::float64), weights.cast(DType::float64)})}));
}

TEST_CASE("NaN wins a pool's maximum, and minus infinity can be one", "[special]") {
  const ops::MaxPool pool{{.kernel_shape = {2}, .strides = {2}}};
  const Tensor x = floats({1, 1, 8}, {quiet_nan, 1, 2, quiet_nan, -endless, -endless, 3, 4});
  const DType dtype = GENERATE(DType::float32, DType::float64);
  check_each(evaluate(pool, {x.cast(dtype)}).cast(DType::float32),
             floats({1, 1, 4}, {quiet_nan, quiet_nan, -endless, 4}));
}

TEST_CASE("NaN wins the maximum over a box", "[special]") {
  const Tensor image = floats({1, 1, 2, 2}, {1, quiet_nan, 3, 4});
  CHECK(std::isnan(
      evaluate(ops::MaxRoiPool{.pooled_shape = {1, 1}}, {image, floats({1, 5}, {0, 0, 0, 1, 1})})
          .item<float>()));
  CHECK(std::isnan(evaluate(ops::RoiAlign{.mode = ops::RoiAlign::Mode::max},
                            {image, floats({1, 4}, {0, 0, 2, 2}), integers({0})})
                       .item<float>()));
}

TEST_CASE("NaN takes its own line of a softmax along any axis, and no other", "[special]") {
  const Tensor x = floats({2, 3}, {quiet_nan, 0, -endless, 1, 0, 5});
  check_each(evaluate(ops::Softmax{.axis = 0}, {x}),
             floats({2, 3}, {quiet_nan, 0.5, 0, quiet_nan, 0.5, 1}));
  const float half = std::log(0.5F);
  check_each(evaluate(ops::LogSoftmax{.axis = 0}, {x}),
             floats({2, 3}, {quiet_nan, half, -endless, quiet_nan, half, 0}));
}

TEST_CASE("A key that attention's mask replaces has no say, whatever it holds", "[special]") {
  const EveryInstructionSet each;
  const float hidden = GENERATE(quiet_nan, endless, -no_data);
  const float filler = GENERATE(-endless, no_data, -1e4F);
  const Layers attention = [&](Graph& g, Symbol keys) {
    const Symbol scores = g.add(ops::MatMul{}, g.constant(floats({1, 1}, {2})), keys);
    const Symbol kept = g.constant(floats({1, 0, 1}).cast(DType::boolean));
    const Symbol masked = g.add(ops::Where{}, kept, scores, g.constant(Tensor::scalar(filler)));
    return g.add(ops::MatMul{}, g.add(ops::Softmax{}, masked),
                 g.constant(floats({3, 1}, {10, 100, 20})));
  };
  const Model model = model_of(attention, {1, 3});
  CHECK(actor_ops(model) == Strings{"Where", "FusedAttention"});
  check_each(model.run({{"x", floats({1, 3}, {1, hidden, 1})}})["y"], floats({1, 1}, {15}));
}

TEST_CASE("An infinite factor is not folded into a convolution or attention", "[special]") {
  const auto times_infinity = [](Graph& g, Symbol x) {
    return g.add(ops::Mul{}, x, g.constant(Tensor::scalar(endless)));
  };
  const Layers conv = [&](Graph& g, Symbol x) {
    return times_infinity(g, g.add(ops::Conv{}, x, g.constant(floats({1, 1, 2}, {2, -1}))));
  };
  check_each(result_of(conv, floats({1, 1, 3}, {1, 1, 4})), floats({1, 1, 2}, {endless, -endless}));

  // As written, the score is infinity less infinity. With the factor last, it would be no NaN.
  const Layers attention = [&](Graph& g, Symbol x) {
    const Symbol scores =
        g.add(ops::MatMul{}, times_infinity(g, x), g.constant(floats({2, 1}, {1, -2})));
    return g.add(ops::MatMul{}, g.add(ops::Softmax{}, scores), g.constant(floats({1, 1}, {1})));
  };
  CHECK(actor_ops(model_of(attention, {1, 2})).front() == "Mul");
}

TEST_CASE("Gelu gives for infinities what its formula does", "[special]") {
  const EveryInstructionSet each;
  check_each(evaluate(ops::Gelu{}, {floats({endless, -endless, no_data, quiet_nan})}),
             floats({endless, quiet_nan, 0, quiet_nan}));
}

TEST_CASE("Quantisers treat NaN alike, optimised or not", "[special]") {
  const bool optimize = GENERATE(true, false);
  const Layers rounded = [](Graph& g, Symbol x) {
    const Symbol scale = g.constant(Tensor::scalar(2.0F));
    const Symbol zero = g.constant(Tensor::scalar(std::int8_t{0}));
    return g.add(ops::DequantizeLinear{}, g.add(ops::QuantizeLinear{}, x, scale, zero), scale,
                 zero);
  };
  CHECK(result_of(rounded, floats({quiet_nan, 4}), optimize) == floats({-256, 4}));

  const Layers scale = [](Graph& g, Symbol x) {
    return g.add_node(ops::DynamicQuantizeLinear{}, {x}, {.outputs = 3})[1];
  };
  CHECK(std::isnan(result_of(scale, planted(random({100}), 3, quiet_nan), optimize).item<float>()));
}

}  // namespace troupe::test
