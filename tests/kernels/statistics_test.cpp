// Formulas that lose their digits or overflow when they are computed as written.

#include <cmath>
#include <numbers>

#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

/// `mean - 1` and `mean + 1` in turn, whose variance is 1.
Tensor around(float mean, const Shape& shape) {
  Tensor x = Tensor::uninitialized(DType::float32, shape);
  for (float step = 1; float& value : x.edit<float>()) value = mean + (step = -step);
  return x;
}

}  // namespace

TEST_CASE("MeanVarianceNormalization holds far from zero", "[onnx]") {
  const Scratch folder;
  const Model model = runtime().load(folder.write(
      "model.onnx",
      onnx_model("g (float[1, 2, 6, 6] x) => (float[] y) { y = MeanVarianceNormalization(x) }")));
  CHECK_THAT(model.run({{"x", around(1e6F, {1, 2, 6, 6})}})["y"], Near(around(0, {1, 2, 6, 6})));
  CHECK(model.run({{"x", around(1e9F, {1, 2, 6, 6})}})["y"] ==
        Tensor::zeros(DType::float32, {1, 2, 6, 6}));
}

TEST_CASE("The other normalisations hold far from zero", "[rows]") {
  const Shape shape{2, 2, 4, 4};
  const Tensor x = around(1e4F, shape);
  const Tensor ones = floats({1, 1});
  const Tensor zeros = floats({0, 0});
  const Near expected(around(0, shape));
  CHECK_THAT(evaluate(ops::InstanceNormalization{}, {x, ones, zeros}), expected);
  CHECK_THAT(evaluate(ops::GroupNormalization{.num_groups = 1}, {x, ones, zeros}), expected);
  CHECK_THAT(evaluate(ops::LayerNormalization{}, {x, floats({1, 1, 1, 1})}), expected);
  CHECK_THAT(
      evaluate(ops::BatchNormalization{.training_mode = true}, {x, ones, zeros, zeros, ones}),
      expected);
}

TEST_CASE("The statistics of a large image hold far from zero", "[rows]") {
  Tensor pixels = random({1, 128, 128, 16});
  for (float& value : pixels.edit<float>()) value += 100;
  const auto normalised = [&](const auto& op, std::size_t parameters, DType dtype) {
    Graph graph;
    // The channels are last in memory, as after a convolution.
    Symbols inputs{
        graph.add(ops::Transpose{{0, 3, 1, 2}}, graph.input("x", dtype, pixels.shape()))};
    inputs.resize(1 + parameters, graph.constant(around(0, {16}).cast(dtype)));
    graph.output("y", graph.add_node(op, inputs).at(0));
    return runtime().compile(graph).run({{"x", pixels.cast(dtype)}})["y"].cast(DType::float32);
  };
  const ops::InstanceNormalization instance;
  const ops::BatchNormalization batch{.training_mode = true};
  const Near expected(normalised(instance, 2, DType::float64), 2e-5);
  CHECK_THAT(normalised(instance, 2, DType::float32), expected);
  CHECK_THAT(normalised(batch, 4, DType::float32), expected);
}

TEST_CASE("LogSoftmax keeps the logarithm of a probability near 1", "[rows]") {
  const EveryInstructionSet each;
  const Tensor x = floats({2, 2}, {5, -15, -15, 5});
  for (const std::int64_t axis : {0, 1}) {
    const Tensor y = evaluate(ops::LogSoftmax{axis}, {x});
    CHECK_THAT(floats({y.values<float>()[0]}), Near(floats({-std::exp(-20.0F)})));
    CHECK_THAT(y, Near(floats({2, 2}, {0, -20, -20, 0})));
  }
  CHECK_THAT(evaluate(ops::LogSoftmax{}, {floats({0, 0})}),
             Near(floats({-std::numbers::ln2_v<float>, -std::numbers::ln2_v<float>})));
}

TEST_CASE("A norm is found though its squares are out of range", "[rows]") {
  const float unit = GENERATE(1e20F, 1e-30F);
  const Tensor x = floats({2, 2}, {3 * unit, 4 * unit, 0, 0});
  CHECK_THAT(evaluate(ops::LpNormalization{}, {x}), Near(floats({2, 2}, {0.6F, 0.8F, 0, 0})));
  CHECK_THAT(evaluate(ops::ReduceL2{.keepdims = false}, {x, integers({1})}),
             Near(floats({5 * unit, 0})));
}

}  // namespace troupe::test
