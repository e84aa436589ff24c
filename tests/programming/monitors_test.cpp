#include <catch2/catch_approx.hpp>
#include <cmath>

#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

/// y = Relu(x * 2 + 1).
Model three_nodes() {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  const Symbol scaled = Operator("Mul")(x, floats({2})).add_to(graph, "scale")[0];
  const Symbol shifted = Operator("Add")(scaled, floats({1})).add_to(graph, "shift")[0];
  graph.output("y", Operator("Relu")(shifted).add_to(graph, "act")[0]);
  return runtime().compile(graph);
}

Monitor names_into(const Journal& journal) {
  return [journal](const Monitored& seen) { journal.add(seen.path + seen.name); };
}

}  // namespace

TEST_CASE("A monitor sees each node's outputs, even inside a fusion", "[monitors]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1, 1});
  const Symbol product = Operator("MatMul")(x, floats({1, 2}, {-2, 2})).add_to(graph, "scale")[0];
  const Symbol sum = Operator("Add")(product, floats({1, 1})).add_to(graph, "shift")[0];
  graph.output("y", Operator("Relu")(sum).add_to(graph, "act")[0]);
  const Model model = runtime().compile(graph);
  REQUIRE(model.actors().size() == 1);
  std::vector<Monitored> kept;
  model.monitor([&](const Monitored& seen) { kept.push_back(seen); });
  CHECK(y_for(model, floats({1, 1}, {3})) == floats({1, 2}, {0, 7}));

  Strings lines;
  for (const Monitored& seen : kept)
    lines.push_back(seen.name + ' ' + seen.op + ' ' + to_string(seen.tensor));
  CHECK(lines == Strings{"scale_Y MatMul float32[1, 2] {-6, 6}",
                         "shift_C Add float32[1, 2] {-5, 7}", "act_Y Relu float32[1, 2] {0, 7}"});
}

TEST_CASE("A monitor that asks for inputs sees them first, and each once", "[monitors]") {
  const Model model = three_nodes();
  const Journal names;
  model.monitor(names_into(names), {.inputs = true});
  y_for(model, floats({1}));
  CHECK(names.take() == Strings{"scale_A", "scale_B", "scale_C", "shift_A", "shift_B", "shift_C",
                                "act_X", "act_Y"});
}

TEST_CASE("Operands with no name are numbered, and absent ones skipped", "[monitors]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2});
  const Symbols halves = Operator("Split").set("num_outputs", 2).input(x).add_to(graph, "split");
  const Symbols joined = Operator("Concat").set("axis", 0).input(halves).add_to(graph, "join");
  const Symbol one = graph.constant(Tensor::scalar(1.F));
  graph.output("y", Operator("Clip")(joined[0], Symbol(), one).add_to(graph, "clip")[0]);
  const Model model = runtime().compile(graph);
  const Journal names;
  model.monitor(names_into(names), {.inputs = true});
  y_for(model, floats({1, 2}));
  CHECK(names.take() == Strings{"split_input", "split_0", "split_1", "join_input0", "join_input1",
                                "join_output", "clip_X", "clip_max", "clip_Y"});
}

TEST_CASE("A monitor sees the outputs that nothing reads", "[monitors]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2});
  graph.output("y",
               Operator("LayerNormalization")(x, floats({1, 1})).outputs(3).add_to(graph, "ln")[0]);
  const Model model = runtime().compile(graph);
  const Journal names;
  model.monitor(names_into(names));
  y_for(model, floats({1, 2}));
  CHECK(names.take() == Strings{"ln_Y", "ln_Mean", "ln_InvStdDev"});
}

TEST_CASE("A monitor sees inside loops, with the iteration path", "[monitors]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2});
  const auto body = [&](const Symbols& slice, const Symbols& sum) {
    return LoopValues{.states = Operator("Add")(sum[0], slice[0]).add_to(graph, "step")};
  };
  graph.output(
      "y", graph.foreach ({x}, {graph.constant(floats({0}))}, body, {.name = "loop"}).states[0]);
  const Model model = runtime().compile(graph);
  const MonitorLog log([](const Tensor& sum) { return sum.item<float>(); });
  model.monitor(log, {.pattern = "step"});
  y_for(model, floats({3, 4}));

  const auto entries = log.take();
  REQUIRE(entries.size() == 2);
  CHECK(entries[0].name == "loop[0]/step_C");
  CHECK(entries[1].name == "loop[1]/step_C");
  CHECK(entries[1].value == 7);
}

TEST_CASE("The stock monitor samples requests, filters names and notes a norm", "[monitors]") {
  const Model model = three_nodes();
  const MonitorLog log;
  model.monitor(log, {.pattern = "sc|Y", .every = 3});
  for (int request = 0; request < 7; ++request) y_for(model, floats({3, 4}));
  const auto entries = log.take();
  REQUIRE(entries.size() == 3);
  CHECK(entries[0].request != entries[1].request);
  CHECK(entries[2].name == "scale_C");
  CHECK(entries[2].value == Catch::Approx(10 / std::sqrt(2.0)));
  CHECK(log.take().empty());
}

TEST_CASE("A model has one monitor, which can be replaced or removed", "[monitors]") {
  const Model model = three_nodes();
  const Journal first;
  const Journal second;
  model.monitor(names_into(first));
  model.monitor(names_into(second), {.pattern = "act"});
  CHECK_FAILS(model.monitor(names_into(first), {.pattern = "("}), invalid_argument, "is malformed");
  CHECK_FAILS(model.monitor(names_into(first), {.every = 0}), invalid_argument, "at least 1");
  y_for(model, floats({1}));
  model.monitor({});
  y_for(model, floats({1}));
  CHECK(first.take().empty());
  CHECK(second.take() == Strings{"act_Y"});
}

TEST_CASE("What a monitor throws fails the request", "[monitors]") {
  const Model model = three_nodes();
  model.monitor([](const Monitored&) { throw std::runtime_error("I object"); });
  CHECK_FAILS(y_for(model, floats({1})), custom_failed, "I object");
}

TEST_CASE("check_finite names the first node that gives NaN or an infinity", "[monitors]") {
  const Model model = three_nodes();
  model.monitor(check_finite);
  CHECK(y_for(model, floats({1})) == floats({3}));
  CHECK_FAILS(y_for(model, floats({1, -3e38F})), not_finite, R"(Mul "scale")");

  const Model root = runtime().compile(graph_of(ops::Sqrt{}));
  root.monitor(check_finite);
  CHECK_FAILS(y_for(root, floats({1, 4, -1})), not_finite, R"("n_Y" holds NaN at element 2)");
}

}  // namespace troupe::test
