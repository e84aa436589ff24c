#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/ir/internal_ops.hpp"
#include "graph/ir/ir.hpp"
#include "graph/ir/pen.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// A graph that is run both as written and optimised.
class Rewritten : public Graph {
 public:
  /// An input of open size, except for its last dimension and an image's channels.
  Symbol given(const Tensor& value) {
    Shape shape = Shape::filled(value.rank(), dynamic);
    const std::size_t fixed = value.rank() == 4 ? 1 : value.rank() - 1;
    shape[fixed] = value.shape()[fixed];
    const std::string name = "input" + std::to_string(values_.size());
    values_.add(name, value);
    return input(name, value.dtype(), shape);
  }
  Symbol number(float value) { return constant(Tensor::scalar(value)); }
  Symbol weights(const Shape& shape) { return constant(random(shape)); }
  Symbol conv(Symbol x, std::int64_t in, std::int64_t out) {
    return add(ops::Conv{.window = {.pads = {1, 1, 1, 1}}}, x, weights({out, in, 3, 3}));
  }

  /// Checks that optimising changes no result, and returns the operators that it leaves.
  Strings actors_for(std::initializer_list<Symbol> results) {
    for (const Symbol result : results) output("output" + std::to_string(outputs().size()), result);
    const Model plain = runtime().compile(*this, {.optimize = false});
    const Model optimised = runtime().compile(*this);
    CHECK(plain.actors().size() == nodes().size());
    const Outputs expected = plain.run(values_);
    for (const auto& [name, value] : optimised.run(values_))
      CHECK_THAT(value.tensor(), Near(expected[name]));
    return actor_ops(optimised);
  }

 private:
  Inputs values_;
};

}  // namespace

TEST_CASE("Constants are folded, dead code is dropped and duplicates are merged", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({2, 3}));
  const Symbol width = g.add(ops::Cast{DType::float32}, g.add(ops::Shape{.start = 1}, x));
  const Symbol first = g.add(ops::Add{}, x, g.add(ops::Sqrt{}, width));
  const Symbol second =
      g.add(ops::Add{}, g.add(ops::Identity{}, x), g.number(std::numbers::sqrt3_v<float>));
  g.add(ops::Exp{}, g.add(ops::Sin{}, x));
  CHECK(g.actors_for({g.add(ops::Mul{}, first, second)}) == Strings{"Add", "Mul"});
}

TEST_CASE("A convolution takes in a scale of its input, unless that has other readers",
          "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({1, 3, 5, 5}));
  const Symbol alone = g.conv(g.add(ops::Div{}, x, g.number(255)), 3, 4);
  const Symbol shared = g.add(ops::Mul{}, g.number(3), x);
  Strings left = g.actors_for({alone, g.conv(shared, 3, 4), shared});
  std::erase(left, "Relayout");
  CHECK(left == Strings{"Conv", "Mul", "Conv"});
}

TEST_CASE("Wide 3x3 convolutions take a residual and any activation", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({1, 24, 9, 10}));
  const Symbol rectified = g.add(ops::Relu{}, g.add(ops::Add{}, g.conv(x, 24, 24), x));
  const Symbol clipped = g.add(ops::Clip{}, g.conv(x, 24, 20), g.number(-5), g.number(6));
  const Symbol leaky = g.add(ops::LeakyRelu{},
                             g.add(ops::Add{}, g.conv(x, 24, 17), g.given(random({2, 17, 1, 10}))));
  const Strings left =
      g.actors_for({rectified, clipped, leaky, g.add(ops::HardSwish{}, g.conv(x, 24, 16))});
  CHECK(std::ranges::count(left, "FusedConv") == 4);
}

TEST_CASE("Nodes that differ only in an attribute are not merged", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({2, 3}));
  CHECK(g.actors_for({g.add(ops::Elu{1}, x), g.add(ops::Elu{2}, x), g.add(ops::Elu{1}, x)}) ==
        Strings{"Elu", "Elu"});
}

TEST_CASE("Folding makes no large constant, and leaves an error to the request", "[passes]") {
  Graph graph;
  graph.output("large", graph.add(ops::ConstantOfShape{}, graph.constant(integers({1000, 1000}))));
  graph.output(
      "bad", graph.add(ops::Gather{}, graph.constant(floats({1})), graph.constant(integers({5}))));
  const Model model = runtime().compile(graph);
  CHECK(actor_ops(model) == Strings{"ConstantOfShape", "Gather"});
  CHECK_FAILS(model.run({}), invalid_argument, "index 5");
}

TEST_CASE("A convolution takes in its BatchNorm, residual and activation", "[passes]") {
  Rewritten g;
  const Symbol x = g.add(ops::Relu{}, g.conv(g.given(random({2, 3, 9, 7})), 3, 20));
  const Symbol variance = g.add(ops::Abs{}, g.weights({20}));
  Symbol y = g.add(ops::BatchNormalization{}, g.conv(x, 20, 20), g.weights({20}), g.weights({20}),
                   g.weights({20}), variance);
  y = g.add(ops::Add{}, g.add(ops::Mul{}, y, g.weights({20, 1, 1})), g.weights({1, 20, 1, 1}));
  y = g.add(ops::Clip{}, g.add(ops::Add{}, x, y), g.number(0), g.number(6));
  CHECK(g.actors_for({y}) == Strings{"FusedConv", "FusedConv"});
}

TEST_CASE("Light convolutions in a row become one node, for images of any size", "[passes]") {
  // Small images go layer by layer, and large ones line by line.
  const Shape images =
      GENERATE(Shape{1, 3, 5, 4}, Shape{1, 3, 331, 70}, Shape{5, 3, 90, 37}, Shape{2, 3, 1, 900});
  Rewritten g;
  const auto conv = [&](Symbol x, const ops::Window& window, const Shape& weights,
                        std::int64_t groups = 1) {
    return g.add(ops::Conv{window, groups}, x, g.weights(weights), g.weights({weights[0]}));
  };
  Symbol x = g.add(ops::Relu{}, conv(g.given(random(images)),
                                     {.strides = {2, 1}, .pads = {1, 1, 1, 1}}, {20, 3, 3, 3}));
  x = conv(x, {.pads = {0, 0, 3, 0}}, {20, 1, 1, 1}, 20);
  x = g.add(ops::Conv{{.strides = {2, 1}}}, x, g.weights({9, 20, 1, 1}));
  Symbol y = g.add(ops::Swish{}, conv(x, {}, {50, 9, 1, 1}));
  y = conv(y, {.pads = {2, 1, 2, 1}, .dilations = {2, 1}}, {50, 1, 3, 3}, 50);
  y = g.add(ops::Add{}, conv(y, {}, {9, 50, 1, 1}), x);
  CHECK(g.actors_for({y}) == Strings{"ConvChain", "ConvChain"});
}

TEST_CASE("A depthwise convolution whose weights vary takes a residual", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({2, 19, 3, 3}));
  const Symbol y = g.add(ops::Conv{.group = 19}, x, g.given(random({19, 1, 1, 1})));
  CHECK(g.actors_for({g.add(ops::Add{}, y, x)}).back() == "FusedConv");
}

TEST_CASE("Any convolution of a chain may lack its bias", "[passes]") {
  const unsigned biased = GENERATE(range(0U, 16U));
  Rewritten g;
  Symbol x = g.given(random({1, 4, 5, 5}));
  for (unsigned stage = 0; stage < 4; ++stage) {
    x = g.add(ops::Conv{}, x, g.weights({4, 4, 1, 1}),
              (biased >> stage & 1U) != 0 ? g.weights({4}) : Symbol());
  }
  CHECK(g.actors_for({x}) == Strings{"ConvChain"});
}

TEST_CASE("The verifier finds a fused node whose operands have shifted", "[passes]") {
  ir::Graph graph("chain");
  ir::Edge* const x = graph.add_input({"x", {DType::float32, Shape{1, 2, 3, 3}}});
  ir::Edge* const w = graph.add_constant(ir::make_constant(random({2, 2, 1, 1})));
  ir::Pen{graph, "chain"}.add(ir::Op(ops::ConvChain{{{}, {}, {}}}),
                              {x, w, nullptr, nullptr, w, nullptr, w});
  ir::Node& chain = graph.nodes.back();
  graph.verify();
  chain.inputs.erase(chain.inputs.begin() + 5);
  CHECK_FAILS(graph.verify(), internal, "stage 0 has filters for its bias");
}

TEST_CASE("A value that something else reads is not fused away", "[passes]") {
  Rewritten g;
  const Symbol y = g.conv(g.given(random({1, 3, 5, 5})), 3, 4);
  CHECK(g.actors_for({y, g.add(ops::Relu{}, y)}) == Strings{"Conv", "Relu"});
}

TEST_CASE("A product takes in its bias, residual and any activation", "[passes]") {
  const std::any activation =
      GENERATE(std::any(ops::Relu{}), ops::LeakyRelu{0.1F}, ops::HardSigmoid{}, ops::HardSwish{},
               ops::Sigmoid{}, ops::Swish{2}, ops::Tanh{}, ops::Gelu{},
               ops::Gelu{ops::Gelu::Approximate::tanh});
  // The second residual is larger than the product.
  const std::int64_t width = GENERATE(5, 80);
  const Shape residual = GENERATE_COPY(Shape{2, 3, width}, Shape{4, 1, 1, 1, width}, Shape{3, 1});
  CAPTURE(activation.type().name(), width, residual);

  Rewritten g;
  Symbol y = g.add(ops::MatMul{}, g.given(random({2, 3, 70})), g.weights({70, width}));
  y = g.add(ops::Add{}, g.add(ops::Add{}, g.weights({width}), y), g.given(random(residual)));
  CHECK(g.actors_for({g.add_node(activation, {y}).front()}) == Strings{"FusedMatMul"});
}

TEST_CASE("LayerNormalization is recognised as exporters spell it", "[passes]") {
  const std::int64_t axis = GENERATE(-1, 2, 1);
  Rewritten g;
  const Symbol x = g.given(random({2, 3, 40}));
  const Symbol axes = g.constant(integers({axis}));
  const Symbol centred = g.add(ops::Sub{}, x, g.add(ops::ReduceMean{}, x, axes));
  const Symbol square = GENERATE(true, false) ? g.add(ops::Pow{}, centred, g.number(2))
                                              : g.add(ops::Mul{}, centred, centred);
  const Symbol variance =
      g.add(ops::Add{}, g.add(ops::ReduceMean{}, square, axes), g.number(0.01F));
  const Symbol normal = g.add(ops::Div{}, centred, g.add(ops::Sqrt{}, variance));
  const Symbol y = g.add(ops::Add{}, g.add(ops::Mul{}, g.weights({40}), normal), g.weights({40}));
  CHECK((g.actors_for({y}) == Strings{"LayerNormalization"}) == (axis != 1));
}

TEST_CASE("Gelu and Swish are recognised as exporters spell them", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({3, 20}));
  const auto times = [&](Symbol a, Symbol b) { return g.add(ops::Mul{}, a, b); };
  const auto gate = [&](Symbol curve) { return g.add(ops::Add{}, curve, g.number(1)); };
  const auto erf_gate = [&](float divisor) {
    return gate(g.add(ops::Erf{}, g.add(ops::Div{}, x, g.number(divisor))));
  };

  SECTION("with the half last") {
    CHECK(g.actors_for({times(times(x, erf_gate(1.4142135F)), g.number(0.5))}) == Strings{"Gelu"});
  }
  SECTION("with the half first, as a list of one") {
    CHECK(g.actors_for({times(times(g.constant(floats({0.5})), x), erf_gate(1.4142135F))}) ==
          Strings{"Gelu"});
  }
  SECTION("with tanh") {
    const Symbol cubic =
        g.add(ops::Add{}, x, times(g.add(ops::Pow{}, x, g.number(3)), g.number(0.044715F)));
    const Symbol curve = g.add(ops::Tanh{}, times(cubic, g.number(0.7978846F)));
    CHECK(g.actors_for({times(times(x, g.number(0.5)), gate(curve))}) == Strings{"Gelu"});
  }
  SECTION("Swish") {
    CHECK(g.actors_for({times(g.add(ops::Sigmoid{}, times(x, g.number(1.702F))), x)}) ==
          Strings{"Swish"});
  }
  SECTION("but not with another constant") {
    CHECK(g.actors_for({times(times(x, erf_gate(1.5F)), g.number(0.5))}).size() == 5);
  }
}

TEST_CASE("Attention is recognised with each kind of mask", "[passes]") {
  const std::int64_t length = GENERATE(1, 5, 67);
  Rewritten g;
  const auto heads = [&](std::vector<std::int64_t> order) {
    return g.add(ops::Transpose{std::move(order)}, g.given(random({2, length, 3, 20})));
  };
  const Symbol query = heads({0, 2, 1, 3});
  const Symbol key = g.add(ops::Mul{}, heads({0, 2, 3, 1}), g.number(0.5));
  const Symbol value = heads({0, 2, 1, 3});
  const Symbol scores = g.add(ops::Div{}, g.add(ops::MatMul{}, query, key), g.number(2));
  const auto softmax = [&](Symbol of) { return g.add(ops::Softmax{}, of); };
  const auto last_actor = [&](Symbol weights) {
    return g.actors_for({g.add(ops::MatMul{}, weights, value)}).back();
  };

  SECTION("none") { CHECK(last_actor(softmax(scores)) == "FusedAttention"); }
  SECTION("added") {
    const Shape shape =
        GENERATE_COPY(Shape{2, 1, 1, length}, Shape{length, length}, Shape{length, 1});
    CHECK(last_actor(softmax(g.add(ops::Add{}, g.given(random(shape)), scores))) ==
          "FusedAttention");
  }
  SECTION("filled in") {
    const Symbol hidden = g.add(ops::Less{}, g.given(random({length, length})), g.number(0));
    const Symbol lowest = g.number(std::numeric_limits<float>::lowest());
    CHECK(last_actor(softmax(g.add(ops::Where{}, hidden, lowest, scores))) == "FusedAttention");
  }
  SECTION("hiding whole rows, which are then zeroed") {
    Tensor rows = Tensor::zeros(DType::float32, {length, 1});
    rows.edit<float>()[0] = -infinity;
    const Symbol weights = softmax(g.add(ops::Add{}, scores, g.given(rows)));
    CHECK(last_actor(g.add(ops::Where{}, g.add(ops::IsNaN{}, weights), g.number(0), weights)) ==
          "FusedAttention");
  }
  SECTION("but not over another axis") {
    CHECK(last_actor(g.add(ops::Softmax{.axis = 2}, scores)) == "MatMul");
  }
}

TEST_CASE("A shared value is converted once on its way into and out of channels-last", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({1, 3, 6, 6}));
  const Symbol joined =
      g.add(ops::Abs{}, g.add(ops::Concat{.axis = 1}, g.conv(x, 3, 4), g.conv(x, 3, 4)));
  const Strings actors = g.actors_for(
      {g.add(ops::Softmax{}, joined), g.add(ops::LogSoftmax{}, joined), g.conv(joined, 8, 2)});
  CHECK(std::ranges::count(actors, "Relayout") == 2);
}

TEST_CASE("A very long graph compiles, runs and is freed without deep recursion", "[passes]") {
  Graph graph;
  Symbol x = graph.input("x", DType::float32, {1});
  const Symbol one = graph.constant(floats({1}));
  for (int step = 0; step < 50'000; ++step) x = graph.add(ops::Add{}, x, one);
  graph.output("y", x);
  CHECK(runtime().compile(graph).run({{"x", floats({0})}})["y"] == floats({50'000}));
}

TEST_CASE("A normalisation before a convolution is one pass with its Concat and its activation",
          "[passes]") {
  Rewritten g;
  const Symbol first = g.conv(g.given(random({2, 3, 13, 14})), 3, 70);
  const Symbol joined = g.add(ops::Concat{1}, first, g.given(random({2, 5, 13, 14})));
  const Symbol variance = g.constant(evaluate(ops::Exp{}, {random({75})}));
  const Symbol normal = g.add(ops::BatchNormalization{}, joined, g.weights({75}), g.weights({75}),
                              g.weights({75}), variance);
  const Symbol active =
      GENERATE(true, false) ? g.add(ops::Relu{}, normal) : g.add(ops::HardSwish{}, normal);
  CHECK(g.actors_for({g.conv(active, 75, 4)}) == Strings{"Conv", "FusedBatchNorm", "Conv"});
}

TEST_CASE("A frame is resized straight from its bytes", "[passes]") {
  const Tensor frame =
      evaluate(ops::Abs{}, {evaluate(ops::Mul{}, {random({2, 30, 47, 3}), floats({255})})})
          .cast(DType::uint8);
  const ops::Resize::Mode mode = GENERATE(ops::Resize::Mode::nearest, ops::Resize::Mode::cubic);
  const Shape size = GENERATE(Shape{2, 3, 11, 13}, Shape{2, 3, 41, 13}, Shape{2, 3, 30, 47});
  const auto resized = [&](DType dtype) {
    Graph graph;
    const Symbol reals = graph.add(
        ops::Cast{dtype}, graph.input("frame", DType::uint8, {dynamic, dynamic, dynamic, 3}));
    graph.output("y",
                 graph.add(ops::Resize{.mode = mode, .antialias = mode == ops::Resize::Mode::cubic},
                           graph.add(ops::Transpose{{0, 3, 1, 2}}, reals), Symbol(), Symbol(),
                           graph.constant(ir::list_of(size))));
    return runtime().compile(graph);
  };
  const Model model = resized(DType::float32);
  CHECK(actor_ops(model) == Strings{"Transpose", "ResizeBytes"});
  CHECK_THAT(model.run({{"frame", frame}})["y"],
             Near(resized(DType::float64).run({{"frame", frame}})["y"]));
}

TEST_CASE("A pool and a narrow convolution read the parts of a Concat where they lie", "[passes]") {
  Rewritten g;
  const Symbol x = g.given(random({2, 3, 9, 8}));
  Symbol y = g.add(ops::Concat{1}, g.conv(x, 3, 16), g.conv(x, 3, 21), g.conv(x, 3, 17));
  if (GENERATE(true, false))
    y = g.add(ops::MaxPool{{.kernel_shape = {3, 3}, .strides = {2, 2}}}, y);
  y = g.add(ops::Conv{}, y, g.weights({5, 54, 1, 1}), g.weights({5}));
  if (GENERATE(true, false)) y = g.add(ops::Add{}, y, g.given(random({2, 5, 1, 1})));
  CHECK(std::ranges::count(g.actors_for({g.add(ops::Relu{}, y)}), "Concat") == 0);
}

TEST_CASE("A Concat stays where it may have to refuse its parts", "[passes]") {
  Graph graph;
  const Shape images{1, 16, dynamic, dynamic};
  const Symbol joined = graph.add(ops::Concat{1}, graph.input("a", DType::float32, images),
                                  graph.input("b", DType::float32, images));
  graph.output("y", graph.add(ops::Conv{}, joined, graph.constant(random({4, 32, 1, 1}))));
  const Inputs unlike{{"a", random({1, 16, 1, 3})}, {"b", random({1, 16, 2, 3})}};
  CHECK_FAILS(runtime().compile(graph).run(unlike), invalid_argument, "Concat");
}

TEST_CASE("A chain refuses a bias of the wrong length", "[passes]") {
  Graph graph;
  const Symbol x = graph.add(ops::Conv{}, graph.input("x", DType::float32, {1, 4, 5, 5}),
                             graph.constant(random({6, 4, 1, 1})),
                             graph.input("bias", DType::float32, {dynamic}));
  graph.output("y", graph.add(ops::Conv{}, x, graph.constant(random({4, 6, 1, 1}))));
  const Model model = runtime().compile(graph);
  REQUIRE(actor_ops(model) == Strings{"ConvChain"});
  CHECK_FAILS(model.run({{"x", random({1, 4, 5, 5})}, {"bias", random({2})}}), invalid_argument,
              "the length of the bias");
}

}  // namespace troupe::test
