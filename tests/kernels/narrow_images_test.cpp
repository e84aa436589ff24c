// Images of bfloat16 between convolutions. Every value here is a small whole number, so rounding
// changes none of them, and the results must be those of float64.

#include <cmath>

#include "kernels/cpu/registry.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

/// Of -1, 0 and 1, with about `kept` of them other than 0.
Tensor signs(const Shape& shape, float kept) {
  Tensor values = random(shape);
  for (float& value : values.edit<float>())
    value = std::abs(value) < kept ? std::copysign(1.0F, value) : 0;
  return values;
}

/// One network in float32 and in float64.
class Twins {
 public:
  using Pair = std::array<Symbol, 2>;

  Twins() {
    runtime();
    if (!kernels::cpu::convolves_pairs()) SKIP("this CPU does not convolve pairs of bfloat16");
  }

  Pair input(const Shape& shape) {
    x_ = signs(shape, 0.7F);
    const Shape open{dynamic, shape[1], dynamic, dynamic};
    return {graphs_[0].input("x", DType::float32, open),
            graphs_[1].input("x", DType::float64, open)};
  }
  Pair constant(const Tensor& value) {
    return {graphs_[0].constant(value), graphs_[1].constant(value.cast(DType::float64))};
  }
  template <class Op, class... Pairs>
  Pair add(const Op& op, const Pairs&... inputs) {
    return {graphs_[0].add(op, inputs[0]...), graphs_[1].add(op, inputs[1]...)};
  }
  /// Each filter has about two weights.
  Pair conv(const Pair& x, const Shape& filters, const ops::Conv& op = {}) {
    const auto depth = static_cast<float>(filters.slice(1).element_count());
    return add(op, x, constant(signs(filters, 2 / depth)), constant(signs({filters[0]}, 0.5F)));
  }

  /// Checks `y`, and returns how many actors give bfloat16.
  std::int64_t narrow_actors_for(const Pair& y) {
    graphs_[0].output("y", y[0]);
    graphs_[1].output("y", y[1]);
    const Model model = runtime().compile(graphs_[0], {.precision = Precision::bf16});
    const Tensor expected = runtime().compile(graphs_[1]).run({{"x", x_.cast(DType::float64)}})[0];
    const Tensor actual = model.run({{"x", x_}})[0];
    CHECK(actual == expected.cast(DType::float32));
    return std::ranges::count_if(model.actors(), [](const NodeInfo& actor) {
      return actor.outputs.front().type.dtype == DType::bfloat16;
    });
  }

 private:
  std::array<Graph, 2> graphs_;
  Tensor x_;
};

}  // namespace

TEST_CASE("Residual blocks and pools pass bfloat16 between them", "[narrow]") {
  const std::int64_t channels = GENERATE(2, 16, 34, 48, 64, 134);
  const Shape images = GENERATE(Shape{1, 3, 3, 3}, Shape{1, 3, 3, 9}, Shape{2, 3, 37, 30});
  CAPTURE(channels, images);
  Twins g;
  Twins::Pair x = g.conv(g.input(images), {channels, 3, 3, 3}, {{.pads = {1, 1, 1, 1}}});
  x = g.add(ops::MaxPool{{.kernel_shape = {3, 3}, .strides = {2, 2}, .pads = {1, 0, 1, 0}}}, x);
  Twins::Pair y = g.add(ops::Relu{}, g.conv(x, {20, channels, 1, 5}, {{.pads = {0, 2, 0, 2}}}));
  y = g.add(ops::LeakyRelu{-1}, g.add(ops::Add{}, g.conv(y, {channels, 20, 1, 1}), x));
  y = g.add(ops::Add{}, g.conv(y, {channels, channels, 1, 1}), y);
  CHECK(g.narrow_actors_for(y) == 4);
}

TEST_CASE("Depthwise convolutions read and write bfloat16, whatever their windows", "[narrow]") {
  const std::int64_t channels = GENERATE(6, 32, 82);
  const std::int64_t side = GENERATE(2, 3, 5);
  const std::int64_t stride = GENERATE(1, 2);
  const std::int64_t width = GENERATE(9, 120);
  CAPTURE(channels, side, stride, width);
  Twins g;
  const Twins::Pair x = g.conv(g.input({1, 3, 40, width}), {channels, 3, 1, 1});
  const auto depthwise = [&](const Twins::Pair& image, std::int64_t step) {
    const std::int64_t rest = (side - 1) / 2;
    return g.conv(image, {channels, 1, side, side},
                  {{.strides = {step, step}, .pads = {side / 2, rest, rest, side / 2}}, channels});
  };
  Twins::Pair y = g.add(ops::Add{}, depthwise(x, 1), x);
  y = g.add(ops::LeakyRelu{-1}, depthwise(y, stride));
  CHECK(g.narrow_actors_for(g.conv(y, {5, channels, 1, 1})) == 2);
}

TEST_CASE("A residual of bfloat16 broadcasts, and may be the larger side", "[narrow]") {
  const bool is_larger = GENERATE(true, false);
  Twins g;
  const Twins::Pair x = g.input({2, 3, 6, 5});
  const Twins::Pair whole = g.conv(x, {8, 3, 1, 1});
  const Twins::Pair line = g.conv(x, {8, 3, 6, 1});
  const Twins::Pair y = is_larger ? g.add(ops::Add{}, g.conv(line, {8, 8, 1, 1}), whole)
                                  : g.add(ops::Add{}, g.conv(whole, {8, 8, 1, 1}), line);
  const Twins::Pair z = g.conv(y, {8, 8, 1, 1});
  CHECK(g.narrow_actors_for(g.add(ops::Concat{1}, z, g.conv(y, {3, 8, 1, 1}))) >= 2);
}

TEST_CASE("A normalisation before a convolution writes bfloat16", "[narrow]") {
  Twins g;
  const Twins::Pair x = g.input({2, 3, 6, 5});
  const Twins::Pair joined = g.add(ops::Concat{1}, x, g.conv(x, {71, 3, 1, 1}));
  const auto some = [&] { return g.constant(signs({74}, 0.8F)); };
  const Twins::Pair normal =
      g.add(ops::BatchNormalization{.epsilon = 0}, joined, some(), some(), some(),
            g.constant(Tensor::of<float>({74}, std::vector(74, 1.0F))));
  const Twins::Pair active = g.add(ops::LeakyRelu{GENERATE(0.0F, -1.0F)}, normal);
  CHECK(g.narrow_actors_for(g.conv(active, {4, 74, 1, 1})) == 1);
}

TEST_CASE("Deep sums may be bfloat16, but not an odd number of channels", "[narrow]") {
  Twins g;
  const Twins::Pair wide = g.conv(g.input({1, 3, 4, 5}), {1500, 3, 1, 1});
  const Twins::Pair even = g.conv(wide, {70, 1500, 1, 1});
  const Twins::Pair odd = g.conv(even, {401, 70, 1, 1});
  CHECK(g.narrow_actors_for(g.conv(odd, {4, 401, 1, 1})) == 2);
}

}  // namespace troupe::test
