#include <numeric>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Coordinates = ops::Resize::Coordinates;
using Nearest = ops::Resize::Nearest;

/// Pixels that hold their own positions.
Tensor numbered(std::int64_t length) {
  Tensor pixels = Tensor::uninitialized(DType::float32, {length});
  std::iota(pixels.edit<float>().begin(), pixels.edit<float>().end(), 0.0F);
  return pixels;
}

ops::Resize nearest_by(Coordinates coordinates, Nearest rounding) {
  return {.coordinate_transformation_mode = coordinates, .nearest_mode = rounding};
}

}  // namespace

TEST_CASE("Resizing to a size picks the pixel that exact arithmetic does", "[resize]") {
  const auto [from, to] = GENERATE(std::pair{14, 18}, std::pair{26, 22}, std::pair{20, 6},
                                   std::pair{7, 61}, std::pair{58, 14}, std::pair{6, 37});
  CAPTURE(from, to);
  const auto check = [&](const ops::Resize& op, const auto& source) {
    Tensor expected = numbered(to);
    for (float& at : expected.edit<float>()) at = static_cast<float>(source(static_cast<int>(at)));
    CHECK(evaluate(op, {numbered(from), {}, {}, integers({to})}) == expected);
  };
  check(nearest_by(Coordinates::asymmetric, Nearest::floor),
        [&](int at) { return at * from / to; });
  check(nearest_by(Coordinates::half_pixel, Nearest::round_prefer_ceil),
        [&](int at) { return (2 * at + 1) * from / (2 * to); });
  check(nearest_by(Coordinates::half_pixel, Nearest::round_prefer_floor),
        [&](int at) { return ((2 * at + 1) * from - 1) / (2 * to); });
  check(nearest_by(Coordinates::align_corners, Nearest::floor),
        [&](int at) { return at * (from - 1) / (to - 1); });
}

TEST_CASE("A scale that float32 cannot hold picks the pixels that were meant", "[resize]") {
  const auto resized = [](std::int64_t length, float scale) {
    return evaluate(nearest_by(Coordinates::asymmetric, Nearest::floor),
                    {numbered(length), {}, floats({scale})});
  };
  CHECK(resized(40, 0.1F) == floats({0, 10, 20, 30}));
  CHECK(resized(12, 1 / 3.0F) == floats({0, 3, 6, 9}));
  CHECK(resized(10, 0.4F) == floats({0, 2, 5, 7}));
  CHECK(resized(10, 0.7F) == floats({0, 1, 2, 4, 5, 7, 8}));
  CHECK(resized(11, 1.1F) == floats({0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
  // 3 / 1.2 is halfway between two pixels.
  CHECK(evaluate(nearest_by(Coordinates::asymmetric, Nearest::round_prefer_ceil),
                 {numbered(5), {}, floats({1.2F})}) == floats({0, 1, 2, 3, 3, 4}));
}

TEST_CASE("Corners are aligned though a scale gives no whole length", "[resize]") {
  const auto coordinates = GENERATE(Coordinates::align_corners, Coordinates::tf_crop_and_resize);
  CHECK_THAT(evaluate(ops::Resize{ops::Resize::Mode::linear, coordinates},
                      {numbered(9), floats({0, 1}), floats({0.5})}),
             Near(floats({0, 8 / 3.0F, 16 / 3.0F, 8})));
}

TEST_CASE("Resize's gradient goes to the pixels that were picked", "[resize]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {10});
  const Symbol y = graph.add(nearest_by(Coordinates::asymmetric, Nearest::floor), x, Symbol(),
                             graph.constant(floats({0.2F})));
  const Symbol loss =
      graph.add(ops::ReduceSum{}, graph.add(ops::Mul{}, y, graph.constant(floats({1, 2}))));
  graph.output("dx", graph.gradients({loss}, {x}).at(0));
  CHECK(runtime().compile(graph).run({{"x", numbered(10)}})["dx"] ==
        floats({1, 0, 0, 0, 0, 2, 0, 0, 0, 0}));
}

TEST_CASE("Resize of opset 10 rounds up along an axis that shrinks", "[resize][onnx]") {
  const Scratch folder;
  const std::string graph =
      GENERATE("g (float[2, 5] x, float[2] s = {1.5, 0.6}) => (float[] y) { y = Resize(x, s) }",
               "g (float[2, 5] x) => (float[] y) <float[2] s = {1.5, 0.6}> { y = Resize(x, s) }");
  const Model model = runtime().load(folder.write("model.onnx", onnx_model(graph, 10)));
  CHECK(model.run({{"x", numbered(10).reshape({2, 5})}})["y"] ==
        floats({3, 3}, {0, 2, 4, 0, 2, 4, 5, 7, 9}));
}

TEST_CASE("Pad may remove more than the data, if it adds as much at the other end", "[resize]") {
  const Tensor x = floats({1, 2, 3});
  CHECK(evaluate(ops::Pad{}, {x, integers({-4, 3}), Tensor::scalar(9.0F)}) == floats({9, 9}));
  CHECK_FAILS(evaluate(ops::Pad{}, {x, integers({-5, 1})}), invalid_argument, "cannot remove 5");
}

TEST_CASE("MaxUnpool counts positions in the shape that it is given", "[resize]") {
  const Tensor positions = integers({4, 11}).reshape({1, 2, 1, 1});
  CHECK(evaluate(ops::MaxUnpool{{2, 2}, {2, 2}},
                 {floats({1, 2, 1, 1}, {5, 7}), positions, integers({1, 2, 3, 3})}) ==
        floats({1, 2, 3, 3}, {0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0}));
}

}  // namespace troupe::test
