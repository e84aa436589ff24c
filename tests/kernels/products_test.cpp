// oneDNN and the vector code, with packed weights, against the plain loops that float64 gets.

#include "kernels/cpu/products/panel_matrix.hpp"
#include "tests/support/alone.hpp"
#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

/// Compiles `op` once for each tuned engine, with constant weights, and checks it on inputs of each
/// shape.
void check_against_float64(const std::any& op, const std::vector<Tensor>& constants,
                           const std::vector<Shape>& shapes) {
  std::vector<Model> models;
  for (const Engine engine : {Engine::any, Engine::onednn}) {
    Graph graph;
    std::vector<Symbol> operands{graph.input("x", Type{DType::float32})};
    for (const Tensor& constant : constants) operands.push_back(graph.constant(constant));
    graph.output("y", graph.add_node(op, operands, {.engine = engine}).front());
    models.push_back(runtime().compile(graph));
  }

  for (const Shape& shape : shapes) {
    CAPTURE(shape);
    const Tensor x = random(shape);
    std::vector<Tensor> wide{x.cast(DType::float64)};
    for (const Tensor& constant : constants) wide.push_back(constant.cast(DType::float64));
    const Tensor expected = evaluate(op, wide);
    for (const Model& model : models) CHECK_THAT(model.run({{"x", x}})["y"], Near(expected));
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
  const EveryInstructionSet each;
  std::vector<Shape> shapes;
  for (const std::int64_t rows : {1, 2, 3, 4, 5, 7, 512, 1100, 0}) shapes.push_back({rows, 100});
  check_against_float64(ops::Gemm{.trans_b = true}, {random({75, 100}), random({75})}, shapes);
  check_against_float64(ops::Gemm{.alpha = 2, .beta = 3}, {random({100, 75}), random({1, 75})},
                        shapes);
  check_against_float64(ops::MatMul{}, {random({100, 75})}, {{100}, {3, 5, 100}, {1, 100}});
}

TEST_CASE("A deep product keeps the small terms that follow a large one", "[products]") {
  const EveryInstructionSet each;
  const std::int64_t rows = GENERATE(1, 7);
  constexpr std::int64_t depth = 512;
  constexpr std::int64_t columns = 64;
  // Added to 1, each of these is rounded away. Only the 127 in the first run of terms may be.
  constexpr float small = 0x1p-25F;
  std::vector<float> weights(depth * columns, small);
  std::fill_n(weights.begin(), columns, 1.0F);
  const Tensor ones = Tensor::of<float>({rows, depth}, std::vector(rows * depth, 1.0F));
  const Tensor y = evaluate(ops::MatMul{}, {ones, Tensor::of<float>({depth, columns}, weights)});
  CHECK(std::ranges::min(y.values<float>()) >= 1 + (depth - 128) * small);
  CHECK(std::ranges::max(y.values<float>()) <= 1 + depth * small);
}

TEST_CASE("Stacks of matrices broadcast", "[products]") {
  const EveryInstructionSet each;
  check_against_float64(ops::MatMul{}, {random({3, 9, 37})},
                        {{9}, {13, 9}, {2, 1, 21, 9}, {3, 1, 9}});
  check_against_float64(ops::MatMul{}, {random({3, 90, 70})}, {{90}, {13, 90}, {2, 1, 21, 90}});
  check_against_float64(ops::MatMul{}, {random({9})}, {{9}, {2, 5, 9}});
}

TEST_CASE("Winograd's tiles cover images of any size, padding and depth", "[products]") {
  const EveryInstructionSet each;
  const auto [filters, channels] =
      GENERATE(std::pair{16, 16}, std::pair{37, 21}, std::pair{400, 330});
  const std::vector<Tensor> weights{random({filters, channels, 3, 3}), random({filters})};
  std::vector<Shape> images{{1, channels, 3, 3}, {2, channels, 5, 6}};
  if (filters < 100) images.insert(images.end(), {{3, channels, 41, 30}, {0, channels, 4, 4}});
  check_against_float64(ops::Conv{}, weights, images);
  check_against_float64(ops::Conv{{.pads = {1, 0, 2, 5}}}, weights, images);
}

TEST_CASE("One packing of filters serves any size of image", "[products]") {
  const EveryInstructionSet each;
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

TEST_CASE("Products cover every height of band, width of panel and depth of slab", "[products]") {
  const EveryInstructionSet each;
  std::vector<Shape> shapes;
  for (std::int64_t rows = 1; rows <= 13; ++rows) shapes.push_back({rows, 3});
  for (const std::int64_t columns : {1, 7, 8, 16, 17, 40, 48, 63, 64, 130, 259})
    check_against_float64(ops::Gemm{}, {random({3, columns}), random({columns})}, shapes);
  check_against_float64(ops::Gemm{}, {random({9000, 70}), random({70})}, {{1, 9000}, {7, 9000}});
  check_against_float64(ops::Conv{{.strides = {2, 2}, .pads = {2, 2, 2, 2}}},
                        {random({9, 200, 5, 5}), random({9})}, {{1, 200, 6, 5}});
}

TEST_CASE("Windows of any stride, dilation and padding read the right pixels", "[products]") {
  const EveryInstructionSet each;
  const ops::Window window =
      GENERATE(ops::Window{.strides = {2, 2}, .pads = {1, 1, 1, 1}}, ops::Window{.strides = {4, 3}},
               ops::Window{.pads = {0, 7, 6, 0}, .dilations = {2, 1}},
               ops::Window{.pads = {1, 4, 1, 4}, .dilations = {1, 3}});
  const auto check = [&](std::int64_t groups, const Shape& weights) {
    const std::int64_t channels = groups * weights[1];
    check_against_float64(ops::Conv{window, groups}, {random(weights), random({weights[0]})},
                          {{1, channels, 5, 5}, {2, channels, 13, 17}});
  };
  check(1, {10, 3, 3, 5});
  check(1, {5, 70, 2, 2});
  check(2, {38, 3, 3, 2});
  check(3, {3, 1, 3, 3});
  check(75, {75, 1, 3, 5});
}

TEST_CASE("Depthwise windows of the usual sizes slide over images of any width", "[products]") {
  const EveryInstructionSet each;
  for (const std::int64_t taps : {3, 5, 7}) {
    for (const auto& [stride, dilation] : {std::pair(1, 1), {2, 1}, {1, 3}}) {
      CAPTURE(taps, stride, dilation);
      const std::int64_t pad = taps / 2 * dilation;
      const ops::Window window{.strides = {stride, stride},
                               .pads = {pad, pad + 2, pad, pad},
                               .dilations = {dilation, dilation}};
      check_against_float64(ops::Conv{window, 83}, {random({83, 1, taps, taps}), random({83})},
                            {{1, 83, 1, 1}, {2, 83, 4, 12}, {1, 83, 3, 45}});
    }
  }
  check_against_float64(ops::Conv{{.pads = {2, 0}}, 5}, {random({5, 1, 3})}, {{2, 5, 2000}});
}

TEST_CASE("Wide convolutions read windows that span segments and slabs", "[products]") {
  for (const std::int64_t channels : {11, 100}) {
    check_against_float64(ops::Conv{{.strides = {2, 2}, .pads = {1, 2, 1, 0}}},
                          {random({130, channels, 5, 5}), random({130})}, {{2, channels, 9, 23}});
  }
}

TEST_CASE("Operands that are not constant are packed as they come, in either order", "[products]") {
  const EveryInstructionSet each;
  const Tensor a = random(GENERATE(Shape{70, 150}, Shape{70, 1}));
  const Tensor b = random({600, 70});
  const ops::Gemm op{.trans_a = true, .trans_b = true};
  CHECK_THAT(evaluate(op, {a, b}),
             Near(evaluate(op, {a.cast(DType::float64), b.cast(DType::float64)})));
  check_against_float64(ops::MatMul{}, {random({13, 70, 65})}, {{9, 70}});
}

TEST_CASE("Pairs of bfloat16 give the product of the rounded operands", "[products]") {
  const EveryInstructionSet each;
  Alone alone;
  const kernels::Context context{alone, BufferPool::uncached(), Precision::bf16};
  // Narrower vectors emulate the instruction.
  if (kernels::cpu::simd::vector_width() == 16 && !kernels::cpu::wants_pairs(context)) return;
  const std::int64_t depth = GENERATE(37, 38, 64);
  const Tensor weights = random({depth, 150});
  const kernels::cpu::PanelMatrix matrix(context, weights, kernels::cpu::PanelMatrix::Form::pairs);
  const auto rounded = [](const Tensor& x) { return x.cast(DType::bfloat16).cast(DType::float64); };
  for (const std::int64_t rows : {1, 3, 17}) {
    const Tensor x = random({rows, depth});
    const Tensor y = Tensor::zeros(DType::float32, {rows, 150});
    matrix.multiply(context, x, {data_of<float>(y), 150});
    CHECK_THAT(y, Near(evaluate(ops::MatMul{}, {rounded(x), rounded(weights)})));
  }
}

TEST_CASE("A strided pointwise convolution of few channels has the right gradients", "[products]") {
  const std::int64_t channels = GENERATE(1, 2, 3, 8);
  const std::int64_t images = GENERATE(1, 2, 3);
  const Tensor x = random({images, channels, 14, 8});
  const Tensor filters = random({16, channels, 1, 1});
  const auto gradients = [&](DType dtype) {
    Graph graph;
    const Symbols inputs{graph.input("x", dtype, x.shape()),
                         graph.input("w", dtype, filters.shape())};
    const Symbol y = graph.add(ops::Conv{{.strides = {2, 2}}}, inputs[0], inputs[1]);
    const Symbols slopes = graph.gradients({graph.add(ops::ReduceSumSquare{.keepdims = false}, y)},
                                           {inputs[0], inputs[1]});
    graph.output("dx", slopes[0]);
    graph.output("dw", slopes[1]);
    return runtime().compile(graph).run({{"x", x.cast(dtype)}, {"w", filters.cast(dtype)}});
  };
  const Outputs expected = gradients(DType::float64);
  for (const auto& [name, slope] : gradients(DType::float32))
    CHECK_THAT(slope.tensor(), Near(expected[name]));
}

TEST_CASE("Reduced precision stays close to float32", "[products]") {
  Graph graph;
  graph.output("y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {dynamic, 128}),
                              graph.constant(random({128, 128}))));
  const Inputs inputs{{"x", random({16, 128})}};
  const Precision precision = GENERATE(Precision::tf32, Precision::bf16, Precision::f16);
  const Tensor full = runtime().compile(graph).run(inputs)[0];
  const Tensor reduced = runtime().compile(graph, {.precision = precision}).run(inputs)[0];
  // Another kernel may add in another order, but any rounding to fewer bits shows above this.
  if (Near(full, 1e-5).match(reduced))
    SKIP("this CPU has no instructions for this precision, so float32 would meet itself");
  CHECK_THAT(reduced, Near(full, 1e-2));
}

TEST_CASE("Images too large for the cache are convolved like any others", "[products]") {
  check_against_float64(ops::Conv{}, {random({84, 5, 1, 1}), random({84})}, {{1, 5, 120, 110}});
}

}  // namespace troupe::test
