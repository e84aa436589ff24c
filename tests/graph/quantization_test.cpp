// Scales are powers of two, so that float32 is exact, and every form must give the same bytes.

#include <cmath>

#include "kernels/cpu/registry.hpp"
#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

/// Whole numbers within `reach` of `middle`.
Tensor codes(DType dtype, const Shape& shape, float middle, float reach) {
  Tensor values = random(shape);
  for (float& value : values.edit<float>()) value = std::round(middle + value * reach);
  return values.cast(dtype);
}

class QuantizedGraph : public Graph {
 public:
  Symbol given(const Tensor& value) {
    const std::string name = "input" + std::to_string(values_.size());
    values_.add(name, value);
    Shape shape = value.shape();
    shape[0] = dynamic;
    return input(name, value.dtype(), shape);
  }
  Symbol number(float value, DType dtype = DType::float32) {
    return constant(Tensor::scalar(value).cast(dtype));
  }
  /// `x` as it is after a trip through bytes.
  Symbol rounded(Symbol x, float scale, Symbol zero) {
    return add(ops::DequantizeLinear{}, add(ops::QuantizeLinear{}, x, number(scale), zero),
               number(scale), zero);
  }
  Symbol scales(std::int64_t count) {
    Tensor values = Tensor::uninitialized(DType::float32, {count});
    for (int index = 0; float& value : values.edit<float>())
      value = std::ldexp(1.0F, -6 - index++ % 3);
    return constant(values);
  }
  Symbol weights(const Shape& shape, std::int64_t axis, float reach = 64) {
    return add(ops::DequantizeLinear{axis}, constant(codes(DType::int8, shape, 0, reach)),
               scales(shape[axis]));
  }

  /// Checks that optimising changes nothing in `result`, and returns the operators that it leaves.
  Strings actors_for(Symbol result) {
    output("y", result);
    const Model optimised = runtime().compile(*this);
    CHECK_THAT(
        optimised.run(values_)["y"].cast(DType::float32),
        Near(runtime().compile(*this, {.optimize = false}).run(values_)["y"].cast(DType::float32)));
    Strings left = actor_ops(optimised);
    std::erase(left, "Relayout");
    return left;
  }

 private:
  Inputs values_;
};

/// A CPU with matrix units leaves int8 to oneDNN, which fuses less.
bool has_own_int8() { return kernels::cpu::int8_support().has_own_kernels; }

}  // namespace

TEST_CASE("Quantising rounds ties to even, and saturates", "[quantization]") {
  QuantizedGraph g;
  const Symbol x = g.input("x", DType::float32, {dynamic});
  g.output("bytes", g.add(ops::QuantizeLinear{}, x, g.number(2), g.number(10, DType::uint8)));
  g.output("y", g.rounded(x, 2, g.number(-3, DType::int8)));
  const Outputs outputs =
      runtime()
          .compile(g, {.optimize = GENERATE(true, false)})
          .run({{"x", floats({1, 3, 5, -1, -3, -1e30F, 1e30F, 489, 0, 7, -21})}});
  CHECK(outputs["bytes"] == floats({10, 12, 12, 10, 8, 0, 255, 254, 10, 14, 0}).cast(DType::uint8));
  CHECK(outputs["y"] == floats({0, 4, 4, 0, -4, -250, 260, 260, 0, 8, -20}));
}

TEST_CASE("A convolution between quantisers runs on bytes", "[quantization]") {
  const auto [dtype, zero] = GENERATE(std::pair{DType::uint8, 0.F}, std::pair{DType::uint8, 100.F},
                                      std::pair{DType::int8, -5.F});
  const auto [channels, group] =
      GENERATE(std::pair{3, 1}, std::pair{16, 1}, std::pair{16, 2}, std::pair{16, 16});
  const std::int64_t size = GENERATE(1, 3);
  QuantizedGraph g;
  const Symbol x =
      g.rounded(g.given(random({2, channels, 7, 9})), 1.F / 128, g.number(zero, dtype));
  const Symbol sums = g.add(ops::Conv{{.pads = {size / 2, size / 2, size / 2, 0}}, group}, x,
                            g.weights({16, channels / group, size, size}, 0),
                            g.constant(codes(DType::float32, {16}, 0, 1)));
  const Strings left =
      g.actors_for(g.rounded(g.add(ops::Relu{}, sums), 1.F / 32, g.number(zero, dtype)));
  if (group == 2 && zero != 0 && !has_own_int8()) {
    CHECK(std::ranges::count(left, "FusedConv") == 1);
  } else {
    CHECK(left == Strings{"QuantizeLinear", "QuantizedConv", "DequantizeLinear"});
  }
}

TEST_CASE("Every group of a convolution of bytes loses the input's zero point", "[quantization]") {
  const std::int64_t channels = GENERATE(1, 2, 17);
  const std::int64_t filters = GENERATE(1, 17, 32, 64);
  const std::int64_t stride = GENERATE(1, 2);
  CAPTURE(channels, filters, stride);
  QuantizedGraph g;
  const Symbol x =
      g.rounded(g.given(random({1, 4 * channels, 8, 8})), 1.F / 128, g.number(77, DType::uint8));
  g.actors_for(g.add(ops::Conv{{.strides = {stride, stride}, .pads = {1, 1, 1, 1}}, 4}, x,
                     g.weights({4 * filters, channels, 3, 3}, 0)));
}

TEST_CASE("A window of bytes may be larger than the image, or lie in the padding",
          "[quantization]") {
  const auto [image, filters, pad, stride] = GENERATE(
      table<Shape, Shape, std::int64_t, std::int64_t>({{{3, 1, 1, 2, 2}, {3, 1, 3, 3, 3}, 1, 1},
                                                       {{2, 17, 1, 4, 4}, {2, 17, 3, 3, 3}, 1, 1},
                                                       {{1, 3, 8, 2}, {64, 3, 1, 1}, 1, 3},
                                                       {{3, 17, 2}, {4, 17, 1}, 0, 2}}));
  CAPTURE(image, filters);
  QuantizedGraph g;
  const Symbol x = g.rounded(g.given(random(image)), 1.F / 128, g.number(77, DType::uint8));
  const std::size_t axes = image.rank() - 2;
  const ops::Conv conv{{.strides = std::vector(axes, stride), .pads = std::vector(2 * axes, pad)}};
  CHECK(g.actors_for(g.add(conv, x, g.weights(filters, 0))).back() == "QuantizedConv");
}

TEST_CASE("NaN in the residual of a product of bytes comes through its activation",
          "[quantization]") {
  QuantizedGraph g;
  const Symbol x = g.rounded(g.given(random({1, 8})), 1.F / 128, g.number(120, DType::uint8));
  const Symbol sum = g.add(ops::Add{}, g.add(ops::MatMul{}, x, g.weights({8, 2}, 1)),
                           g.given(floats({1, 2}, {NAN, 1})));
  CHECK(g.actors_for(g.add(ops::Relu{}, sum)) == Strings{"QuantizeLinear", "QuantizedMatMul"});
}

TEST_CASE("NaN in a residual becomes the lowest code, though an activation comes first",
          "[quantization]") {
  QuantizedGraph g;
  const Symbol zero = g.number(120, DType::uint8);
  const Symbol x = g.rounded(g.given(random({1, 8})), 1.F / 128, zero);
  const Symbol product = g.rounded(g.add(ops::MatMul{}, x, g.weights({8, 2}, 1)), 1.F / 64, zero);
  const Symbol sum = g.add(ops::Add{}, product, g.given(floats({1, 2}, {NAN, -9})));
  g.output("y", g.add(ops::QuantizeLinear{}, g.add(ops::Relu{}, sum), g.number(1), zero));
  const Inputs inputs{{"input0", random({1, 8})}, {"input1", floats({1, 2}, {NAN, -9})}};
  CHECK(runtime().compile(g).run(inputs)["y"] == floats({1, 2}, {0, 120}).cast(DType::uint8));
}

TEST_CASE("A product of bytes takes its bias, residual and activation", "[quantization]") {
  QuantizedGraph g;
  const Symbol x = g.rounded(g.given(random({2, 5, 21})), 1.F / 128, g.number(120, DType::uint8));
  const Symbol biased =
      g.add(ops::Add{}, g.add(ops::MatMul{}, x, g.weights({21, 13}, 1)), g.constant(random({13})));
  const Symbol residual = g.given(random(GENERATE(Shape{2, 5, 13}, Shape{3, 2, 5, 13})));
  const Symbol sum = g.add(ops::Add{}, biased, residual);
  CHECK(g.actors_for(GENERATE(true, false) ? g.add(ops::Gelu{}, sum) : g.add(ops::Relu{}, sum)) ==
        Strings{"QuantizeLinear", "QuantizedMatMul"});
}

TEST_CASE("Bytes are multiplied exactly, whatever their size and the CPU", "[quantization]") {
  const EveryInstructionSet each;
  for (const float reach : {64.F, 127.F}) {
    for (const auto& [channels, filters, group] :
         {std::tuple(3, 70, 1), {36, 300, 1}, {10, 34, 2}, {83, 83, 83}}) {
      CAPTURE(reach, channels, filters, group);
      QuantizedGraph g;
      const Symbol x =
          g.rounded(g.given(random({2, channels, 5, 9})), 1.F / 256, g.number(128, DType::uint8));
      const Symbol sums = g.add(ops::Conv{{.strides = {2, 1}, .pads = {1, 1, 0, 2}}, group}, x,
                                g.weights({filters, channels / group, 3, 3}, 0, reach));
      const Strings left = g.actors_for(
          g.add(ops::QuantizeLinear{}, sums, g.number(1.F / 16), g.number(101, DType::uint8)));
      if (has_own_int8()) CHECK(left == Strings{"QuantizeLinear", "QuantizedConv"});
    }
    for (const std::int64_t depth : {21, 600}) {
      QuantizedGraph g;
      const Symbol x =
          g.rounded(g.given(random({13, depth})), 1.F / 256, g.number(128, DType::uint8));
      CHECK(g.actors_for(g.add(ops::MatMul{}, x, g.weights({depth, 90}, 1, reach))).back() ==
            "QuantizedMatMul");
    }
  }
}

TEST_CASE("A residual block stays in bytes", "[quantization]") {
  const EveryInstructionSet each;
  const bool projects = GENERATE(false, true);
  QuantizedGraph g;
  const auto rounded = [&](Symbol x, float scale, float zero) {
    return g.rounded(x, scale, g.number(zero, DType::uint8));
  };
  const auto conv = [&](Symbol x) { return g.add(ops::Conv{}, x, g.weights({70, 70, 1, 1}, 0)); };
  const Symbol x = rounded(g.given(random({2, 70, 6, 6})), 1.F / 128, 120);
  const Symbol pooled = rounded(g.add(ops::MaxPool{{.kernel_shape = {2, 2}}}, x), 1.F / 128, 120);
  // The first of these saturates.
  const Symbol sum = g.add(ops::Add{}, rounded(conv(pooled), 1.F / 64, 77),
                           projects ? rounded(conv(pooled), 1.F / 16, 131) : pooled);
  const Strings left = g.actors_for(g.add(ops::QuantizeLinear{}, g.add(ops::Relu{}, sum),
                                          g.number(1.F / 32), g.number(9, DType::uint8)));
  Strings expected{"QuantizeLinear", "MaxPool", "QuantizedConv"};
  if (projects) expected.emplace_back("QuantizedConv");
  if (has_own_int8()) CHECK(left == expected);
}

TEST_CASE("A product that is rounded takes the bias and the activation after that",
          "[quantization]") {
  QuantizedGraph g;
  const Symbol zero = g.number(120, DType::uint8);
  const Symbol x = g.rounded(g.given(random({5, 21})), 1.F / 128, zero);
  Symbol y = g.rounded(g.add(ops::MatMul{}, x, g.weights({21, 75}, 1)), 1.F / 64, zero);
  y = g.add(ops::Add{}, y, g.constant(codes(DType::float32, {75}, 0, 2)));
  const Shape residual = GENERATE(Shape{5, 75}, Shape{1, 75}, Shape{2, 5, 75});
  y = g.add(ops::Add{}, y, g.rounded(g.given(random(residual)), 1.F / 32, zero));
  y = g.add(ops::LeakyRelu{0.25F}, y);
  const Strings left = g.actors_for(g.add(ops::QuantizeLinear{}, y, g.number(1.F / 32), zero));
  if (has_own_int8()) CHECK(left == Strings{"QuantizeLinear", "QuantizeLinear", "QuantizedMatMul"});
}

TEST_CASE("A function of one tensor of bytes becomes a table", "[quantization]") {
  const EveryInstructionSet each;
  QuantizedGraph g;
  const Symbol zero = g.number(100, DType::uint8);
  const Symbol x =
      g.add(ops::DequantizeLinear{}, g.given(codes(DType::uint8, {3, 999}, 127.5F, 127.5F)),
            g.number(1.F / 16), zero);
  const Symbol gate = g.rounded(g.add(ops::Sigmoid{}, x), 1.F / 256, g.number(0, DType::uint8));
  const Symbol other = g.add(ops::DequantizeLinear{},
                             g.given(codes(DType::uint8, {3, 999}, 100, 9)), g.number(1), zero);
  const bool is_alone = GENERATE(true, false);
  const Strings left =
      g.actors_for(g.add(ops::QuantizeLinear{}, g.add(ops::Mul{}, gate, is_alone ? x : other),
                         g.number(1.F / 32), zero));
  CHECK(left.back() == (is_alone ? "ByteTable" : "QuantizeLinear"));
  if (is_alone) CHECK(left.size() == 1);
}

TEST_CASE("Branches are joined as bytes", "[quantization]") {
  QuantizedGraph g;
  const Symbol zero = g.number(100, DType::uint8);
  const Symbol x = g.rounded(g.given(random({1, 8, 4, 4})), 1.F / 64, zero);
  const Symbol branch =
      g.rounded(g.add(ops::Conv{}, x, g.weights({5, 8, 1, 1}, 0)), 1.F / 128, zero);
  const Symbol joined = g.add(ops::Concat{1}, x, branch);
  const Strings left = g.actors_for(g.add(ops::QuantizeLinear{}, joined, g.number(1.F / 64), zero));
  if (has_own_int8()) CHECK(left == Strings{"QuantizeLinear", "QuantizedConv", "Concat"});
}

TEST_CASE("Operator form runs on the same kernels", "[quantization]") {
  QuantizedGraph g;
  const Symbol zero = g.number(90, DType::uint8);
  const Symbol scale = g.number(1.F / 16);
  const Symbol image = g.add(
      ops::QLinearConv{{{.pads = {1, 1, 1, 1}}}},
      g.given(codes(DType::uint8, {1, 8, 6, 6}, 128, 127)), g.number(1.F / 128), zero,
      g.constant(codes(DType::uint8, {8, 8, 3, 3}, 130, 60)), g.scales(8),
      g.number(130, DType::uint8), scale, zero, g.constant(codes(DType::int32, {8}, 0, 1000)));
  CHECK(g.actors_for(g.add(ops::QLinearMatMul{}, image, scale, zero,
                           g.constant(codes(DType::int8, {6, 5}, 0, 64)), g.scales(5),
                           g.number(0, DType::int8), scale, zero)) ==
        Strings{"QuantizedConv", "QuantizedMatMul"});
}

TEST_CASE("Signed bytes are unsigned through a pool", "[quantization]") {
  QuantizedGraph g;
  const Symbol scale = g.number(1.F / 64);
  const Symbol zero = g.number(-9, DType::int8);
  const Symbol bytes = g.add(ops::QuantizeLinear{}, g.given(random({1, 3, 4, 4})), scale, zero);
  const Symbol pooled = g.add(ops::MaxPool{{.kernel_shape = {2, 2}, .pads = {1, 1, 0, 0}}}, bytes);
  CHECK(g.actors_for(g.add(ops::DequantizeLinear{}, pooled, scale, zero)) ==
        Strings{"QuantizeLinear", "MaxPool", "DequantizeLinear"});
}

TEST_CASE("Dynamic quantisation scales the sums inside the product", "[quantization]") {
  const Graph graph = [] {
    const Scratch folder;
    return Graph::load(folder.write("m.onnx", onnx_model(R"(
      g (float[n, 2] x) => (float[n, 2] y)
        <int8[2, 2] w = {1, 2, -3, 4}, float[2] w_scale = {0.5, 2}, float[2] bias = {10, 20}> {
        bytes, x_scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(bytes, w, zero)
        reals = Cast<to = 1>(sums)
        scale = Mul(x_scale, w_scale)
        product = Mul(reals, scale)
        y = Add(product, bias)
      })")));
  }();
  const Model model = runtime().compile(graph);
  // The ranges make steps of 1 and of 2.
  CHECK(model.run({{"x", floats({1, 2}, {-55, 200})}})["y"] == floats({1, 2}, {-317.5F, 1400}));
  CHECK(model.run({{"x", floats({2, 2}, {510, 0, 2, 4})}})["y"] ==
        floats({2, 2}, {265, 2060, 5, 60}));
  CHECK(actor_ops(model).back() == "QuantizedMatMul");
}

TEST_CASE("Weights that are quantised in the graph become bytes when it compiles",
          "[quantization]") {
  QuantizedGraph g;
  const Symbol x = g.rounded(g.given(random({3, 40})), 1.F / 64, g.number(0, DType::int8));
  const Symbol w = g.rounded(g.constant(random({40, 9})), 1.F / 32, g.number(0, DType::int8));
  CHECK(g.actors_for(g.add(ops::MatMul{}, x, w)) == Strings{"QuantizeLinear", "QuantizedMatMul"});
}

TEST_CASE("A quantised graph is saved as it was written", "[quantization]") {
  QuantizedGraph g;
  g.output("y", g.rounded(g.input("x", DType::float32, {2}), 2, g.number(1, DType::int8)));
  const Scratch folder;
  const std::filesystem::path file = folder / GENERATE("m.onnx", "m.troupe");
  g.save(file);
  const Graph loaded = Graph::load(file);
  CHECK(loaded.nodes().front().op == "QuantizeLinear");
  CHECK(runtime().compile(loaded).run({{"x", floats({3, 999})}})["y"] == floats({4, 252}));
}

}  // namespace troupe::test
