// oneDNN and the vector code, with packed weights, against the plain loops that float64 gets.

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

/// Compiles `op` once with constant weights, and checks it on inputs of each shape.
void check_against_float64(const std::any& op, const std::vector<Tensor>& constants,
                           const std::vector<Shape>& shapes) {
  Graph graph;
  std::vector<Symbol> operands{graph.input("x", Type{DType::float32})};
  for (const Tensor& constant : constants) operands.push_back(graph.constant(constant));
  graph.output("y", graph.add_node(op, operands).front());
  const Model model = runtime().compile(graph);

  for (const Shape& shape : shapes) {
    CAPTURE(shape);
    const Tensor x = random(shape);
    std::vector<Tensor> wide{x.cast(DType::float64)};
    for (const Tensor& constant : constants) wide.push_back(constant.cast(DType::float64));
    CHECK_THAT(model.run({{"x", x}})["y"], Near(evaluate(op, wide)));
  }
}

}  // namespace

TEST_CASE("The plain products are right by hand", "[products]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const auto as = [&](const Shape& shape, std::initializer_list<float> values) {
    return floats(shape, values).cast(dtype);
  };
  CHECK(evaluate(ops::MatMul{}, {as({2, 2}, {1, 2, 3, 4}), as({2}, {10, 1})}) == as({2}, {12, 34}));
  CHECK(evaluate(ops::MatMul{}, {as({2, 0}, {}), as({0, 1}, {})}) == as({2, 1}, {0, 0}));
  const Tensor signal = as({1, 1, 3}, {1, 2, 3});
  const Tensor kernel = as({1, 1, 2}, {10, 1});
  CHECK(evaluate(ops::Conv{{.pads = {1, 0}}}, {signal, kernel, as({1}, {100})}) ==
        as({1, 1, 3}, {101, 112, 123}));
  CHECK(evaluate(ops::ConvTranspose{{.strides = {2}}}, {signal, kernel}) ==
        as({1, 1, 6}, {10, 1, 20, 2, 30, 3}));
}

TEST_CASE("One packing of a matrix serves any number of rows", "[products]") {
  std::vector<Shape> shapes;
  for (const std::int64_t rows : {1, 2, 3, 4, 5, 7, 512, 1100, 0}) shapes.push_back({rows, 100});
  check_against_float64(ops::Gemm{.trans_b = true}, {random({75, 100}), random({75})}, shapes);
  check_against_float64(ops::Gemm{.alpha = 2, .beta = 3}, {random({100, 75}), random({1, 75})},
                        shapes);
  check_against_float64(ops::MatMul{}, {random({100, 75})}, {{100}, {3, 5, 100}, {1, 100}});
}

TEST_CASE("Stacks of matrices broadcast", "[products]") {
  check_against_float64(ops::MatMul{}, {random({3, 9, 37})},
                        {{9}, {13, 9}, {2, 1, 21, 9}, {3, 1, 9}});
  check_against_float64(ops::MatMul{}, {random({3, 90, 70})}, {{90}, {13, 90}, {2, 1, 21, 90}});
  check_against_float64(ops::MatMul{}, {random({9})}, {{9}, {2, 5, 9}});
}

TEST_CASE("Winograd's tiles cover images of any size, padding and depth", "[products]") {
  const auto [filters, channels] =
      GENERATE(std::pair{16, 16}, std::pair{37, 21}, std::pair{400, 330});
  const std::vector<Tensor> weights{random({filters, channels, 3, 3}), random({filters})};
  std::vector<Shape> images{{1, channels, 3, 3}, {2, channels, 5, 6}};
  if (filters < 100) images.insert(images.end(), {{3, channels, 41, 30}, {0, channels, 4, 4}});
  check_against_float64(ops::Conv{}, weights, images);
  check_against_float64(ops::Conv{{.pads = {1, 0, 2, 5}}}, weights, images);
}

TEST_CASE("One packing of filters serves any size of image", "[products]") {
  const std::vector<Shape> images{{1, 24, 9, 9}, {3, 24, 5, 31}, {1, 24, 40, 40}};
  const ops::Window window{.strides = {2, 1}, .pads = {1, 2, 0, 1}, .dilations = {1, 2}};
  check_against_float64(ops::Conv{}, {random({70, 24, 1, 1}), random({70})}, images);
  check_against_float64(ops::Conv{window}, {random({5, 24, 3, 3})}, images);
  check_against_float64(ops::Conv{window, 24}, {random({24, 1, 3, 3}), random({24})}, images);
  check_against_float64(ops::Conv{window, 3}, {random({6, 8, 2, 3})}, images);
  check_against_float64(ops::Conv{{.pads = {3, 3, 3, 3}}}, {random({4, 24, 1, 1}), random({4})},
                        images);
  check_against_float64(ops::ConvTranspose{window, 2, {1, 0}}, {random({24, 3, 3, 3}), random({6})},
                        images);
  check_against_float64(ops::Conv{}, {random({4, 2, 3})}, {{2, 2, 50}});
  check_against_float64(ops::Conv{}, {random({4, 2, 2, 2, 2})}, {{1, 2, 3, 4, 5}});
}

TEST_CASE("Reduced precision stays close to float32", "[products]") {
  Graph graph;
  graph.output("y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {dynamic, 128}),
                              graph.constant(random({128, 128}))));
  const Inputs inputs{{"x", random({16, 128})}};
  const Precision precision = GENERATE(Precision::tf32, Precision::bf16, Precision::f16);
  CHECK_THAT(runtime().compile(graph, {.precision = precision}).run(inputs)[0],
             Near(runtime().compile(graph).run(inputs)[0], 1e-2));
}

}  // namespace troupe::test
