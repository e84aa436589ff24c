#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

Strings ops_in_body(const NodeInfo& node) {
  Strings names;
  for (const NodeInfo& inner : node.bodies.at(0).nodes) names.push_back(inner.op);
  return names;
}

}  // namespace

TEST_CASE("What does not change is hoisted, and fails only if the loop runs", "[passes]") {
  Graph graph;
  const Symbol data = graph.input("data", DType::int64, {dynamic});
  const Symbol index = number_input(graph, "index");
  const auto body = [&](const Symbols& slice, const Symbols& /*states*/) {
    return LoopValues{{graph.add(ops::Add{}, slice[0], graph.add(ops::Neg{}, pick(graph, index)))}};
  };
  graph.output("y", graph.foreach ({data}, {}, body, {"loop"}).outputs[0]);
  const Model model = runtime().compile(graph);
  REQUIRE(actor_ops(model) == Strings{"Gather", "Neg", "Loop"});
  CHECK(ops_in_body(model.actors().back()) == Strings{"Add"});

  const auto run = [&](const Tensor& values, std::int64_t at) {
    return model.run({{"data", values}, {"index", number(at)}})["y"];
  };
  CHECK(run(integers({1, 2}), 1) == integers({-9, -8}).reshape({2, 1}));
  CHECK(run(integers({}), 99).shape() == Shape{0, 1});
  CHECK_FAILS(run(integers({1}), 99), invalid_argument, R"(Gather "loop/pick": index 99)");
}

TEST_CASE("Shapes that cannot fit are no error in a body that does not run", "[passes]") {
  Graph graph;
  const Symbol pair = graph.input("pair", DType::float32, {2});
  const auto body = [&](Symbol /*count*/, const Symbols& /*states*/) {
    return LoopValues{.states = {graph.add(ops::Add{}, pair, graph.constant(floats({1, 2, 3})))}};
  };
  graph.output("y", count_up(graph, number_input(graph, "end"), {pair}, {9}, body).states[0]);
  const Model model = runtime().compile(graph, {.optimize = GENERATE(false, true)});
  CHECK(model.run({{"pair", floats({4, 5})}, {"end", number(0)}})["y"] == floats({4, 5}));
  CHECK_FAILS(model.run({{"pair", floats({4, 5})}, {"end", number(1)}}), invalid_argument,
              "do not broadcast");
}

TEST_CASE("Bodies are folded and fused, and a state that never changes is a weight", "[passes]") {
  Graph graph;
  const Symbol data = graph.input("data", DType::float32, {dynamic, 1, 80});
  const Symbol bias = graph.constant(random({80}));
  const auto body = [&](const Symbols& slice, const Symbols& weights) {
    const Symbol product = graph.add(ops::MatMul{}, slice[0], weights[0]);
    const Symbol sum = graph.add(ops::Add{}, product, graph.add(ops::Neg{}, bias));
    return LoopValues{{graph.add(ops::Relu{}, sum), graph.add(ops::Exp{}, slice[0])}, weights};
  };
  graph.output("y", graph.foreach ({data}, {graph.constant(random({80, 80}))}, body).outputs[0]);
  const Model model = runtime().compile(graph);
  REQUIRE(actor_ops(model) == Strings{"Loop"});
  CHECK(ops_in_body(model.actors()[0]) == Strings{"FusedMatMul"});

  const Inputs inputs{{"data", random({5, 1, 80})}};
  CHECK_THAT(model.run(inputs)[0],
             Near(runtime().compile(graph, {.optimize = false}).run(inputs)[0]));
}

TEST_CASE("A cond whose condition is constant becomes its chosen branch", "[passes]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  const Symbol is_empty = graph.add(ops::Equal{}, graph.add(ops::Shape{}, x), number(graph, 0));
  graph.output("y", graph.cond(
                        is_empty, [&] { return Symbols{graph.add(ops::Exp{}, x)}; },
                        [&] { return Symbols{graph.add(ops::Neg{}, x)}; })[0]);
  const Model model = runtime().compile(graph);
  CHECK(actor_ops(model) == Strings{"Neg"});
  CHECK(model.run({{"x", floats({2})}})["y"] == floats({-2}));
}

}  // namespace troupe::test
