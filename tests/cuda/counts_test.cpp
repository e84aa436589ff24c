// How much the plugin asks of CUDA, as the stand-in for a GPU counts it.

#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/cuda/cases.hpp"
#include "tests/cuda/stand_in.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/networks.hpp"
#include "troupe/log.hpp"

namespace troupe::test {
namespace {

/// Of one head of 8 features, with or without a mask for the keys.
Graph self_attention(bool has_mask) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1, 1, dynamic, 8});
  Symbol scores = graph.add(ops::MatMul{}, x, graph.add(ops::Transpose{{0, 1, 3, 2}}, x));
  if (has_mask) scores = scores + graph.input("mask", DType::float32, {1, 1, 1, dynamic});
  graph.output("y", graph.add(ops::MatMul{}, graph.add(ops::Softmax{}, scores), x));
  return graph;
}

void check_attention(const Model& model, std::int64_t length) {
  Inputs inputs{{"x", random({1, 1, length, 8})}};
  if (model.inputs().size() > 1) inputs.add("mask", random({1, 1, 1, length}));
  CAPTURE(length);
  // Each of three tensors is rounded to float16 on the way.
  CHECK_THAT(model.run(inputs)[0], Near(runtime().compile(model.graph()).run(inputs)[0], 0x1p-8));
}

std::int64_t launches_of(const StandIn& stand_in, const OneNode& node) {
  const Model model = runtime().compile(node.graph, {.device = cuda, .optimize = false});
  return stand_in.count("kernel launches", [&] { model.run(node.inputs); });
}

/// Keeps the warnings while it lasts.
struct Warnings {
  Warnings() {
    set_log_handler([this](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) text += line;
    });
  }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { set_log_handler({}); }

  std::string text;
};

}  // namespace

TEST_CASE("512 lengths of attention need at most 16 plans", "[cuda]") {
  const StandIn stand_in;
  const Model model =
      runtime().compile(self_attention(GENERATE(false, true)), {cuda, Precision::f16});
  const std::uint64_t slow_paths = runtime().counters().slow_paths;
  const std::int64_t plans = stand_in.count("attention plans", [&] {
    for (std::int64_t length = 16; length < 16 + 512; ++length) check_attention(model, length);
  });
  CHECK((plans > 0 && plans <= 16));
  CHECK(runtime().counters().slow_paths == slow_paths);
}

TEST_CASE("Attention with a mask goes to cuDNN at any length", "[cuda][quick]") {
  const StandIn stand_in;
  const Model model = runtime().compile(self_attention(true), {cuda, Precision::bf16});
  const Inputs inputs{{"x", random({1, 1, 125, 8})}, {"mask", random({1, 1, 1, 125})}};
  Tensor y;
  CHECK(stand_in.count("attention plans", [&] { y = model.run(inputs)[0]; }) == 1);
  CHECK(cosine_similarity(y, runtime().compile(model.graph()).run(inputs)[0]) > 0.999);
}

TEST_CASE("Reductions, TopK and an LSTM take few launches", "[cuda][quick]") {
  const StandIn stand_in;
  CHECK(launches_of(stand_in, {ops::ReduceMean{}, {random({8, 100, 64}), integers({1})}}) == 1);
  CHECK(launches_of(stand_in, {ops::TopK{}, {random({50'000}), integers({40})}, 2}) == 4);
  const auto lstm = [&](std::int64_t steps) {
    return launches_of(
        stand_in, {ops::LSTM{}, {random({steps, 1, 3}), random({1, 20, 3}), random({1, 20, 5})}});
  };
  CHECK(lstm(12) - lstm(2) == 10);
}

TEST_CASE("A replay copies all of its inputs in one launch, and its outputs in another",
          "[cuda][quick]") {
  const StandIn stand_in;
  Graph graph;
  Inputs inputs;
  for (const std::string name : {"a", "b", "c"}) {
    const Symbol x = graph.input(name, DType::float32, {3, 3});
    graph.output(name + " squared", graph.add(ops::MatMul{}, x, x));
    inputs.add(name, random({3, 3}));
  }
  const Model model = runtime().compile(graph, {cuda});
  // It asks once for each stream at most, and three branches may take three.
  CHECK(stand_in.count("heuristics", [&] { check_like_cpu(model, {inputs}); }) <= 4);
  CHECK(stand_in.count("kernel launches", [&] { model.run(inputs); }) == 2);
  CHECK(stand_in.count("graph launches", [&] { model.run(inputs); }) == 1);
}

TEST_CASE("A failure to record is logged and counted, and tried again", "[cuda][quick]") {
  const StandIn stand_in;
  const Runtime own;
  const Model model = own.compile(encoder_network(), {cuda});
  const Inputs inputs = sentences(1, 5);
  const Warnings warnings;
  stand_in.fail("recordings", 1);
  CHECK(stand_in.count("graph launches", [&] { check_like_cpu(model, {inputs}); }) == 0);
  CHECK(own.counters().slow_paths == 1);
  CHECK_THAT(warnings.text,
             Catch::Matchers::ContainsSubstring("could not be recorded: CUDA failed"));
  CHECK(stand_in.count("graph launches", [&] { check_like_cpu(model, {inputs, inputs}); }) > 0);
}

TEST_CASE("A failure to plan is logged and counted, and tried again", "[cuda][quick]") {
  const StandIn stand_in;
  const Runtime own;
  const OneNode node(ops::Conv{}, {random({1, 8, 13, 11}), random({24, 8, 3, 3})});
  const Model model = own.compile(node.graph, {.device = cuda, .optimize = false});
  const Tensor expected = runtime().compile(node.graph).run(node.inputs)[0];
  const auto run = [&] { CHECK_THAT(model.run(node.inputs)[0], Near(expected)); };
  const Warnings warnings;
  stand_in.fail("plans", 1000);
  CHECK(stand_in.count("convolution plans", run) == 0);
  CHECK(own.counters().slow_paths == 1);
  CHECK_THAT(warnings.text,
             Catch::Matchers::ContainsSubstring("cuDNN has no plan for convolution"));
  stand_in.fail("plans", 0);
  CHECK(stand_in.count("convolution plans", run) > 0);
  CHECK(stand_in.count("convolution plans", run) == 0);
}

}  // namespace troupe::test
