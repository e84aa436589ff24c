// Requests and iterations that have their products computed together.

#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "tests/actors/stepped.hpp"
#include "tests/decoders/support.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

Symbol layer(Graph& graph, Symbol x, std::int64_t depth, std::int64_t columns) {
  const Symbol sums = graph.add(ops::MatMul{}, x, graph.constant(random({depth, columns})));
  return sums + graph.constant(random({columns}));
}

/// Takes "x" through two layers "steps" times. Step `n` also reads element `n` of "table".
Graph perceptron_loop(std::int64_t width, std::int64_t hidden) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, width});
  const Symbol table = graph.input("table", DType::float32, {dynamic});
  const auto step = [&](Symbol index, const Symbols& now) {
    const Symbol inner = graph.add(ops::Tanh{}, layer(graph, now[0], width, hidden));
    const Symbol outer = graph.add(ops::Tanh{}, layer(graph, inner, hidden, width) + now[0]);
    return LoopValues{.states = {outer + graph.add(ops::Gather{}, table, index)}};
  };
  graph.output("y",
               count_up(graph, number_input(graph, "steps"), {x}, {endless}, step).states.front());
  return graph;
}

Inputs loop_inputs(std::int64_t rows, std::int64_t width, std::int64_t steps) {
  return {{"x", random({rows, width})}, {"table", random({steps})}, {"steps", number(steps)}};
}

std::vector<Pending> submit_all(const Model& model, const std::vector<Inputs>& requests,
                                const RequestOptions& options = {}) {
  std::vector<Pending> all;
  all.reserve(requests.size());
  for (const Inputs& inputs : requests) all.push_back(model.submit(inputs, options));
  return all;
}

/// Submits them at once, and then one by one. Returns the counters of the first round.
RuntimeCounters check_together(const Graph& graph, const std::vector<Inputs>& requests,
                               const CompileOptions& options = {}) {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(graph, options);
  const std::vector<Pending> together = submit_all(model, requests);
  stepped.settle();
  const RuntimeCounters counters = stepped.runtime.counters();
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const Pending alone = model.submit(requests[index]);
    stepped.settle();
    for (const NamedValue& output : alone.wait())
      CHECK(together[index].wait()[output.name] == output.value.tensor());
  }
  CHECK(stepped.runtime.counters().shared_products == counters.shared_products);
  return counters;
}

}  // namespace

TEST_CASE("Requests in a loop share its products, and keep their own bits", "[sharing]") {
  const auto [precision, weights] = GENERATE(std::pair(Precision::f32, WeightFormat::as_stored),
                                             std::pair(Precision::f32, WeightFormat::f16),
                                             std::pair(Precision::f32, WeightFormat::int8),
                                             std::pair(Precision::f32, WeightFormat::int4),
                                             std::pair(Precision::bf16, WeightFormat::int4));
  CAPTURE(precision, weights);
  std::vector<Inputs> requests;
  for (const auto& [rows, steps] : {std::pair(1, 6), {2, 3}, {1, 9}, {8, 4}, {9, 5}, {3, 0}})
    requests.push_back(loop_inputs(rows, 70, steps));
  const RuntimeCounters counters = check_together(perceptron_loop(70, 600), requests,
                                                  {.precision = precision, .weights = weights});
  CHECK(counters.shared_products > 0);
  CHECK(counters.shared_rows >= 2 * counters.shared_products);
}

TEST_CASE("A product that is shared adds each request's own residual, of any shape", "[sharing]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic, 40});
  const Symbol residual = graph.input("residual", DType::float32, {dynamic, dynamic});
  graph.output("y", graph.add(ops::Relu{}, layer(graph, x, 40, 50) + residual));
  std::vector<Inputs> requests;
  for (const auto& [rows, shape] :
       {std::pair(2, Shape{2, 50}), {3, {1, 50}}, {2, {2, 1}}, {1, {4, 50}}})
    requests.push_back({{"x", random({rows, 40})}, {"residual", random(shape)}});
  CHECK(check_together(graph, requests).shared_products == 1);
}

TEST_CASE("Recurrent layers share their steps, for sequences of any length", "[sharing]") {
  const auto [op, gates] =
      GENERATE(std::pair("RNN<", 1), std::pair("GRU<", 3), std::pair("LSTM<", 4),
               std::pair("GRU<linear_before_reset=1,", 3));
  CAPTURE(op);
  const Graph graph = graph_from(fmt::format(
      R"(g (float[?,?,5] x, int32[?] lengths) => (float[] y, float[] h) <{},{},{}> {{
           y, h = {}hidden_size=7, direction="bidirectional">(x, w, r, b, lengths)
         }})",
      initializer("w", random({2, gates * 7L, 5})), initializer("r", random({2, gates * 7L, 7})),
      initializer("b", random({2, gates * 14L})), op));
  const auto request = [](std::int64_t steps, std::initializer_list<std::int64_t> lengths) {
    return Inputs{{"x", random({steps, std::ssize(lengths), 5})},
                  {"lengths", integers(lengths).cast(DType::int32)}};
  };
  const RuntimeCounters counters =
      check_together(graph, {request(4, {4}), request(9, {9, 2, 0}), request(1, {1, 1})});
  CHECK(counters.shared_products == 1);
  CHECK(counters.shared_rows == 6);

  // A length past the end fails the joint pass, and then only its own request.
  const Stepped stepped;
  const auto both = submit_all(stepped.runtime.compile(graph), {request(2, {3}), request(2, {2})});
  stepped.settle();
  CHECK_THROWS_WITH(both[0].wait(), Catch::Matchers::ContainsSubstring("a length is 3"));
  CHECK_NOTHROW(both[1].wait());
}

TEST_CASE("A failure, a cancel or a deadline ends only its own request", "[sharing]") {
  const Stepped stepped;
  const Model model = stepped.runtime.compile(perceptron_loop(20, 30));
  const Inputs good = loop_inputs(1, 20, 12);
  const Pending alone = model.submit(good);
  stepped.settle();

  const Pending failing =
      model.submit({{"x", random({1, 20})}, {"table", random({3})}, {"steps", number(12)}});
  const Pending cancelled = model.submit(loop_inputs(2, 20, 12));
  const Pending late = model.submit(loop_inputs(1, 20, 12), {.deadline = 1h});
  const Pending beside = model.submit(good);
  while (stepped.runtime.counters().shared_products < 3) REQUIRE(stepped.jobs().step());
  cancelled.cancel();
  stepped.advance(2h);
  stepped.settle();
  CHECK_THROWS_WITH(failing.wait(), Catch::Matchers::ContainsSubstring("index 3"));
  CHECK_FAILS(cancelled.wait(), cancelled, "");
  CHECK_FAILS(late.wait(), deadline_exceeded, "");
  CHECK(beside.wait()["y"] == alone.wait()["y"]);
}

TEST_CASE("A loop's iterations share the products that need no earlier one", "[sharing]") {
  Graph graph;
  const Symbol rows = graph.input("rows", DType::float32, {dynamic, 30});
  const auto each = [&](const Symbols& row, const Symbols& /*states*/) {
    return LoopValues{.outputs = {layer(graph, row[0], 30, 40)}};
  };
  graph.output("y", (graph.foreach)({rows}, {}, each).outputs.front());
  const Inputs inputs{{"rows", random({16, 30})}};
  const Stepped stepped;
  const Pending overlapped = stepped.runtime.compile(graph, {.loop_window = 8}).submit(inputs);
  stepped.settle();
  CHECK(stepped.runtime.counters().shared_rows > 8);
  CHECK(overlapped.wait()["y"] == runtime().compile(graph, {.loop_window = 1}).run(inputs)["y"]);
}

TEST_CASE("A newcomer gets its turn among loops that have more rows than a product takes",
          "[sharing]") {
  const Runtime busy({.threads = 1});
  const Model model = busy.compile(perceptron_loop(256, 1024));
  const auto products = [&] { return busy.counters().shared_products; };
  const std::vector<Pending> long_ones =
      submit_all(model, std::vector(10, loop_inputs(4, 256, 1'000'000)), {.deadline = 30s});
  REQUIRE(eventually([&] { return products() > 20; }));

  std::promise<std::uint64_t> at_end;
  model.submit(loop_inputs(1, 256, 1)).then([&](const Result&) { at_end.set_value(products()); });
  const std::uint64_t at_start = products();
  // It needs a few laps, each of two products in two batches.
  CHECK(at_end.get_future().get() < at_start + 100);
  for (const Pending& each : long_ones) each.cancel();
}

TEST_CASE("On real threads, callers join and leave endless loops, and nobody starves",
          "[sharing]") {
  const Runtime busy({.threads = GENERATE(1, 2, 4)});
  const Graph graph = perceptron_loop(256, 1024);
  const Model model = busy.compile(graph);
  std::vector<Inputs> requests;
  std::vector<Tensor> expected;
  for (std::int64_t index = 0; index < 12; ++index) {
    requests.push_back(loop_inputs(1 + index % 5, 256, 1 + index));
    expected.push_back(model.run(requests.back())["y"]);
  }
  const auto trace = std::make_shared<Trace>();
  busy.attach(trace);

  // They have more rows than a product takes at once. They expire only if someone has starved.
  const std::vector<Pending> long_ones =
      submit_all(model, std::vector(10, loop_inputs(4, 256, 1'000'000)), {.deadline = 30s});
  const Model other = busy.compile(graph);
  std::vector<std::future<Tensor>> results(requests.size());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    results[index] = std::async(std::launch::async, [&, index] {
      return (index % 4 == 0 ? other : model).run(requests[index])["y"];
    });
  }
  for (std::size_t index = 0; index < requests.size(); ++index)
    CHECK(results[index].get() == expected[index]);
  for (const Pending& each : long_ones) each.cancel();
  for (const Pending& each : long_ones) CHECK_FAILS(each.wait(), cancelled, "");
  CHECK(busy.counters().shared_products > 0);
  const Scratch folder;
  trace->write(folder / "trace.json");
  CHECK_THAT(folder.read("trace.json"), Catch::Matchers::ContainsSubstring("shared_rows"));
}

TEST_CASE("A model asks for more requests at once only if they have products to share",
          "[sharing]") {
  const Runtime two({.threads = 2});
  CHECK(two.compile(perceptron_loop(512, 1024)).concurrency() == 16);
  CHECK(two.compile(perceptron_loop(8, 8)).concurrency() == 2);
}

}  // namespace troupe::test
