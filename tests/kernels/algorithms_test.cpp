// Which algorithm a node gets, as its model foretells it and as an observer then sees it.

#include <limits>
#include <nlohmann/json.hpp>

#include "kernels/simd/products/triples.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

struct Choice {
  bool operator==(const Choice&) const = default;

  std::string foretold;
  std::string seen;
};

std::ostream& operator<<(std::ostream& stream, const Choice& choice) {
  return stream << choice.foretold << " / " << choice.seen;
}

Choice settled(const std::string& name) { return {name, name}; }

/// For a model of one node that has an algorithm.
Choice choice_in(const Graph& graph, const Inputs& inputs) {
  const Model model = runtime().compile(graph);
  const auto profile = std::make_shared<Profile>();
  const ObserverHandle handle = runtime().attach(profile);
  model.run(inputs);
  runtime().detach(handle);
  Choice choice;
  for (const NodeInfo& node : model.actors()) choice.foretold += node.algorithm;
  for (const Profile::Row& row : profile->algorithms()) choice.seen += row.algorithm;
  return choice;
}

struct Setup {
  bool is_constant = true;
  Engine engine = Engine::any;
  /// The shape that the graph gives `x`, if not its own.
  std::optional<Shape> declared{};
};

Choice choice_for(const std::any& op, const Shape& x, const Tensor& w, const Setup& setup = {}) {
  Graph graph;
  Inputs inputs{{"x", random(x).cast(w.dtype())}};
  if (!setup.is_constant) inputs.add("w", w);
  const std::vector<Symbol> operands{
      graph.input("x", w.dtype(), setup.declared.value_or(x)),
      setup.is_constant ? graph.constant(w) : graph.input("w", w.dtype(), w.shape())};
  graph.output("y", graph.add_node(op, operands, {.engine = setup.engine}).front());
  return choice_in(graph, inputs);
}

}  // namespace

TEST_CASE("A convolution gets the first algorithm that applies", "[algorithms]") {
  const ops::Conv same{{.pads = {1, 1, 1, 1}}};
  const Tensor filters = random({16, 16, 3, 3});
  const std::string caveat = ", and panels for tiles whose data has outliers";
  // Winograd needs 12 tiles: there are 16 of four pixels a side, then 16 of two, then 4 of two.
  CHECK(choice_for(same, {1, 16, 16, 16}, filters) ==
        Choice{"winograd-4x4" + caveat, "winograd-4x4"});
  CHECK(choice_for(same, {1, 16, 8, 8}, filters) ==
        Choice{"winograd-2x2" + caveat, "winograd-2x2"});
  CHECK(choice_for(same, {1, 16, 4, 4}, filters) == settled("panels"));

  const Shape image{1, 16, 16, 16};
  const std::vector<float> spoilt(filters.size(), std::numeric_limits<float>::infinity());
  CHECK(choice_for(same, image, Tensor::of<float>(filters.shape(), spoilt)) == settled("panels"));
  CHECK(choice_for(ops::Conv{{}, 16}, image, random({16, 1, 3, 3})) == settled("depthwise"));
  // Groups of two filters fill no vector.
  CHECK(choice_for(ops::Conv{{}, 8}, image, random({16, 2, 3, 3})) == settled("onednn"));
  CHECK(choice_for(ops::ConvTranspose{}, image, filters) == settled("onednn"));
  CHECK(choice_for(same, image, filters, {.engine = Engine::onednn}) == settled("onednn"));
  CHECK(choice_for(same, image, filters, {.is_constant = false}) == settled("onednn-per-call"));
  CHECK(choice_for(same, image, filters, {.engine = Engine::native}) == settled("reference"));
  CHECK(choice_for(same, image, filters.cast(DType::float64)) == settled("reference"));
}

TEST_CASE("A matrix product gets the first algorithm that applies", "[algorithms]") {
  const ops::MatMul op;
  const Tensor large = random({65, 64});
  CHECK(choice_for(op, {3, 65}, large) == settled("panels"));
  CHECK(choice_for(op, {3, 65}, large, {.engine = Engine::onednn}) == settled("onednn"));
  CHECK(choice_for(op, {3, 65}, large, {.engine = Engine::native}) == settled("unpacked"));
  CHECK(choice_for(op, {3, 65}, large.cast(DType::float64)) == settled("unpacked"));
  CHECK(choice_for(op, {3, 65}, large, {false}) == settled("panels-per-call"));
  CHECK(choice_for(op, {3, 65}, large, {false, Engine::onednn}) == settled("onednn-per-call"));
  CHECK(choice_for(op, {3, 64}, random({64, 64}), {false}) == settled("unpacked"));
  CHECK(choice_for(op, {3, 128}, random({128, 256})) ==
        settled(kernels::cpu::simd::gains_by_triples() ? "panels-triples" : "panels"));
  CHECK(choice_for(ops::Gemm{}, {3, 65}, large) == settled("panels"));
  CHECK(choice_for(ops::Gemm{.trans_a = true}, {65, 3}, large) == settled("panels-per-call"));
}

TEST_CASE("A model says when the choice depends on open dimensions", "[algorithms]") {
  const Tensor stack = random({2, 65, 64});
  const Setup open_rows{.declared = Shape{2, dynamic, 65}};
  const std::string either = "panels-per-call or unpacked, depending on open dimensions";
  CHECK(choice_for(ops::MatMul{}, {2, 5, 65}, stack, open_rows) ==
        Choice{either, "panels-per-call"});
  CHECK(choice_for(ops::MatMul{}, {2, 4, 65}, stack, open_rows) == Choice{either, "unpacked"});
  // Here they do not matter.
  CHECK(choice_for(ops::MatMul{}, {2, 4, 65}, random({65, 64}), open_rows) == settled("panels"));
  CHECK(choice_for(ops::MatMul{}, {2, 5, 65}, stack, {.declared = Shape{dynamic, 5, 65}}) ==
        settled("panels-per-call"));
  CHECK(choice_for(ops::MatMul{}, {0, 65}, random({65, 64})) == settled(""));
}

TEST_CASE("A chain of convolutions goes line by line through large images", "[algorithms]") {
  const auto [side, name] =
      GENERATE(std::pair{8, "layer-by-layer"}, std::pair{128, "line-by-line"});
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1, 4, side, side});
  const Symbol wide = graph.add(ops::Conv{}, x, graph.constant(random({16, 4, 1, 1})));
  graph.output("y", graph.add(ops::Conv{{}, 16}, wide, graph.constant(random({16, 1, 3, 3}))));
  CHECK(choice_in(graph, {{"x", random({1, 4, side, side})}}) == settled(name));
}

TEST_CASE("A volume of bytes is padded beforehand where oneDNN would fail", "[algorithms]") {
  // With 2, a window lies wholly in the padding.
  const auto [pad, name] =
      GENERATE(std::pair{1, "onednn-int8"}, std::pair{2, "onednn-int8-padded"});
  Graph graph;
  const Symbol scale = graph.constant(Tensor::scalar(0.5F));
  const Symbol zero = graph.constant(Tensor::scalar(std::uint8_t{0}));
  const Symbol x = graph.input("x", DType::uint8, {dynamic, 4, 5, 5, 5});
  const Symbol w =
      graph.constant(Tensor::of<std::int8_t>({4, 4, 2, 2, 2}, std::vector<std::int8_t>(128, 1)));
  graph.output("y", graph.add(ops::Conv{{.pads = std::vector<std::int64_t>(6, pad)}},
                              graph.add(ops::DequantizeLinear{}, x, scale, zero),
                              graph.add(ops::DequantizeLinear{}, w, scale)));
  CHECK(choice_in(graph, {{"x", Tensor::zeros(DType::uint8, {1, 4, 5, 5, 5})}}) == settled(name));
}

TEST_CASE("The command shows algorithms, in bodies too", "[algorithms][cli]") {
  const Scratch scratch;
  const std::string model = scratch.write("model.onnx", onnx_model(R"(
    g (float[1, 2] x, float[2, 2] v, bool c) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
      h = MatMul(x, w)
      y = If(c) <then_branch = t () => (float[1, 2] a) { a = MatMul(h, v) },
                 else_branch = e () => (float[1, 2] b) { b = MatMul(x, v) }>
    })"));
  CHECK(troupe_command({"inspect", model})
            .out.ends_with("algorithms:\n      1  MatMul: panels\n      2  MatMul: unpacked\n"));
  CHECK(troupe_command({"inspect", model, "--dot"}).out.find("\\npanels\"") != std::string::npos);

  CHECK(troupe_command({"bench", model, "--profile"}).out.find("\n  panels  ") !=
        std::string::npos);
  const auto figures =
      nlohmann::json::parse(troupe_command({"bench", model, "--profile", "--json"}).out);
  const auto& product = figures.at("profile").at("operators").at(0);
  CHECK(product.at("calls") == 2);
  REQUIRE(product.at("algorithms").size() == 2);
  for (const auto& each : product.at("algorithms")) CHECK(each.at("calls") == 1);
}

TEST_CASE("A trace names the algorithm of each run of a node", "[algorithms]") {
  Graph graph;
  graph.output("y", graph.add(ops::MatMul{}, graph.input("x", DType::float32, {2, dynamic, 65}),
                              graph.constant(random({2, 65, 64}))));
  const Model model = runtime().compile(graph);
  const auto trace = std::make_shared<Trace>();
  model.attach(trace, model.actors().front().name);
  for (const std::int64_t rows : {5, 1, 1, 0}) model.run({{"x", random({2, rows, 65})}});
  const Scratch scratch;
  trace->write(scratch / "trace.json");

  Strings names;
  const auto events = nlohmann::json::parse(scratch.read("trace.json")).at("traceEvents");
  for (const auto& event : events) {
    if (event.value("cat", "") == "MatMul") names.push_back(event["args"].value("algorithm", ""));
  }
  CHECK(names == Strings{"panels-per-call", "unpacked", "unpacked", ""});
}

}  // namespace troupe::test
