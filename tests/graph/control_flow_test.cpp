#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

using Log = std::vector<std::int64_t>;

/// Runs the rest of the test case in each way that must not change a result.
Model compile_every_way(const Graph& graph) {
  const bool optimize = GENERATE(false, true);
  const int window = GENERATE(1, 4);
  return runtime().compile(graph, {.optimize = optimize, .loop_window = window});
}

Graph running_sums() {
  Graph graph;
  const Symbol rows = graph.input("rows", DType::float32, {dynamic, 2});
  const Symbol scale = graph.input("scale", DType::float32, {});
  const auto [sums, total] = graph.foreach (
      {rows}, {graph.constant(floats({0, 100}))}, [&](const Symbols& row, const Symbols& sum) {
        const Symbol next = graph.add(ops::Add{}, sum[0], graph.add(ops::Mul{}, row[0], scale));
        return LoopValues{.outputs = {next}, .states = {next}};
      });
  graph.output("sums", sums[0]);
  graph.output("total", total[0]);
  return graph;
}

LoopValues pass_slices(const Symbols& slices, const Symbols& states) { return {slices, states}; }

}  // namespace

TEST_CASE("foreach stacks its steps, carries its states and captures outer values", "[control]") {
  const Model model = compile_every_way(running_sums());
  const Tensor two = Tensor::scalar(2.0F);
  Outputs outputs = model.run({{"rows", floats({3, 2}, {1, 2, 3, 4, 5, 6})}, {"scale", two}});
  CHECK(outputs["sums"] == floats({3, 2}, {2, 104, 8, 112, 18, 124}));
  CHECK(outputs["total"] == floats({18, 124}));

  outputs = model.run({{"rows", floats({0, 2}, {})}, {"scale", two}});
  CHECK(outputs["sums"] == floats({0, 2}, {}));
  CHECK(outputs["total"] == floats({0, 100}));
}

TEST_CASE("A slice of a vector has one dimension, and data must be equally long", "[control]") {
  Graph graph;
  const Symbols data{graph.input("a", DType::int64, {dynamic}),
                     graph.input("b", DType::int64, {dynamic})};
  graph.output("y", graph.foreach (data, {}, pass_slices, {.name = "zip"}).outputs[1]);
  const Model model = compile_every_way(graph);
  CHECK(model.run({{"a", integers({1, 2})}, {"b", integers({3, 4})}})["y"] ==
        integers({3, 4}).reshape({2, 1}));
  CHECK_FAILS(model.run({{"a", integers({1, 2})}, {"b", integers({3})}}), invalid_argument,
              R"(Loop "zip": the lengths of the data inputs)");
  CHECK_FAILS(graph.foreach ({graph.constant(integers({1})), graph.constant(integers({1, 2}))}, {},
                             pass_slices, {.name = "fixed"}),
              invalid_argument, R"(Loop "fixed": the lengths of the data inputs)");
}

TEST_CASE("while_loop stops at its condition or its limit, and pads with zeros", "[control]") {
  Graph graph;
  const Symbol end = number_input(graph, "end");
  for (const bool pad : {true, false}) {
    const auto [steps, states] = count_up(
        graph, end, {number(graph, 1)}, {.max_iterations = 4, .pad = pad},
        [&](Symbol /*count*/, const Symbols& power) {
          return LoopValues{{power[0]}, {graph.add(ops::Mul{}, power[0], number(graph, 3))}};
        });
    graph.output(pad ? "padded" : "exact", steps[0]);
    if (pad) graph.output("last", states[0]);
  }
  const Model model = compile_every_way(graph);
  const auto check = [&](std::int64_t count, const Tensor& padded, const Tensor& exact, int last) {
    const Outputs outputs = model.run({{"end", number(count)}});
    CHECK(outputs["padded"] == padded);
    CHECK(outputs["exact"] == exact);
    CHECK(outputs["last"] == number(last));
  };
  check(9, integers({1, 3, 9, 27}), integers({1, 3, 9, 27}), 81);
  check(2, integers({1, 3, 0, 0}), integers({1, 3}), 9);
  check(0, integers({0, 0, 0, 0}), integers({}), 1);
}

TEST_CASE("A stack of unknown length keeps its rows in order as it grows", "[control]") {
  Graph graph;
  const auto steps = [](Symbol count, const Symbols& /*states*/) { return LoopValues{{count}}; };
  graph.output("y", count_up(graph, number_input(graph, "end"), {},
                             {.max_iterations = endless, .pad = false}, steps)
                        .outputs[0]);
  CHECK(compile_every_way(graph).run({{"end", number(5000)}})["y"] ==
        evaluate(ops::Range{}, {number(0), number(5000), number(1)}));
}

TEST_CASE("A state of a while_loop may change shape, but a step output may not", "[control]") {
  const bool stacks = GENERATE(false, true);
  Graph graph;
  const auto [steps, states] =
      count_up(graph, number(graph, 3), {graph.input("x", DType::float32, {1})},
               {.max_iterations = 9, .name = "grow"}, [&](Symbol /*count*/, const Symbols& x) {
                 return LoopValues{x, {graph.add(ops::Concat{}, x[0], x[0])}};
               });
  graph.output("y", stacks ? steps[0] : states[0]);
  const Model model = runtime().compile(graph);
  if (stacks) {
    CHECK_FAILS(model.run({{"x", floats({7})}}), invalid_argument,
                R"(Loop "grow": step output 0: its shape is [2] in iteration 1, but was [1])");
  } else {
    CHECK(model.run({{"x", floats({7})}})["y"] == floats({7, 7, 7, 7, 7, 7, 7, 7}));
  }
}

TEST_CASE("A state of a foreach must keep its shape", "[control]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  const auto append = [&](const Symbols& slice, const Symbols& state) {
    return LoopValues{.states = {graph.add(ops::Concat{}, state[0], slice[0])}};
  };
  graph.output("y", graph.foreach ({x}, {x}, append, {.name = "grow"}).states[0]);
  CHECK_FAILS(compile_every_way(graph).run({{"x", floats({1, 2})}}), invalid_argument,
              R"(Loop "grow": state 0 has the shape [2], but the body makes it [3])");
}

TEST_CASE("Only the chosen branch of a cond runs, and it gives the shapes", "[control]") {
  Graph graph;
  const Symbol flag = graph.input("flag", DType::float32, {dynamic});
  const Symbol index = number_input(graph, "index");
  const Symbols chosen = graph.cond(
      flag, [&] { return Symbols{pick(graph, index)}; },
      [&] { return Symbols{graph.constant(integers({1, 2}))}; }, "choice");
  graph.output("y", chosen[0]);
  const Model model = compile_every_way(graph);
  const auto run = [&](const Tensor& condition, std::int64_t at) {
    return model.run({{"flag", condition}, {"index", number(at)}})["y"];
  };
  CHECK(run(floats({0.5}), 2) == number(20));
  CHECK(run(floats({0}), 99) == integers({1, 2}));
  CHECK_FAILS(run(floats({1}), 99), invalid_argument, R"(Gather "choice[then]/pick": index 99)");
  CHECK_FAILS(run(floats({1, 1}), 0), invalid_argument,
              R"(If "choice": the condition has 2 elements, but needs one)");
}

TEST_CASE("An error names its iteration path, and is the earliest iteration's", "[control]") {
  Graph graph;
  const Symbol rows = graph.input("rows", DType::int64, {dynamic, dynamic});
  const auto outer = [&](const Symbols& row, const Symbols& /*states*/) {
    const auto inner = [&](const Symbols& id, const Symbols& /*states*/) {
      return LoopValues{{pick(graph, id[0])}};
    };
    return graph.foreach (row, {}, inner, {.name = "columns"});
  };
  graph.output("y", graph.foreach ({rows}, {}, outer, {.name = "rows"}).outputs[0]);
  const Model model = compile_every_way(graph);
  CHECK_FAILS(model.run({{"rows", integers({0, 1, 2, 0, 1, 5, 6, 7, 8}).reshape({3, 3})}}),
              invalid_argument, R"(Gather "rows[1]/columns[2]/pick": index 5)");
  CHECK(model.run({{"rows", integers({2, 1}).reshape({1, 2})}})["y"] ==
        integers({20, 10}).reshape({1, 2, 1}));
}

TEST_CASE("Callbacks run once each, in order, and none after a failure", "[control]") {
  Graph graph;
  Log log;
  const Symbol end = number_input(graph, "end");
  note_in_log(graph, number(graph, -1), log);
  count_up(graph, end, {}, {.max_iterations = 9}, [&](Symbol count, const Symbols& /*states*/) {
    note_in_log(graph, pick(graph, count), log);
    const auto note = [&] {
      note_in_log(graph, number(graph, 7), log);
      return Symbols{};
    };
    graph.cond(count, note, [] { return Symbols{}; });
    return LoopValues{};
  });
  note_in_log(graph, number(graph, -2), log);
  const Model model = compile_every_way(graph);

  model.run({{"end", number(3)}});
  CHECK(std::exchange(log, {}) == Log{-1, 0, 10, 7, 20, 7, -2});
  CHECK_FAILS(model.run({{"end", number(6)}}), invalid_argument, "index 3");
  CHECK(log == Log{-1, 0, 10, 7, 20, 7});
}

TEST_CASE("A condition is not tested once the limit is reached", "[control]") {
  Graph graph;
  Log log;
  const bool has_effects = GENERATE(false, true);
  const auto condition = [&](const Symbols& count) {
    if (has_effects) note_in_log(graph, count[0], log);
    return graph.add(ops::Less{}, pick(graph, count[0]), number(graph, 99));
  };
  const auto step = [&](const Symbols& count) {
    return LoopValues{.states = {graph.add(ops::Add{}, count[0], number(graph, 1))}};
  };
  graph.output("y", graph.while_loop({number_input(graph, "x")}, condition, step, {3}).states[0]);
  CHECK(runtime().compile(graph).run({{"x", number(0)}})["y"] == number(3));
  CHECK(log == (has_effects ? Log{0, 1, 2} : Log{}));
}

TEST_CASE("A callback may run a model, and what it throws fails the request", "[control]") {
  const Runtime single({.threads = 1});
  const Model inner = single.compile(running_sums());
  Graph graph;
  Tensor total;
  graph.callback(
      [&](const std::vector<Value>& inputs) {
        total = inner.run({{"rows", inputs[0]}, {"scale", Tensor::scalar(1.0F)}})["total"];
        throw std::out_of_range("no room");
      },
      {graph.constant(floats({1, 2}, {1, 2}))}, "notify");
  CHECK_THROWS_WITH(single.compile(graph).run({}),
                    Catch::Matchers::StartsWith(R"(Callback "notify": no room)"));
  CHECK(total == floats({1, 102}));
}

TEST_CASE("A body can call a model that has a loop of its own", "[control]") {
  const Model inner = runtime().compile(running_sums());
  Graph graph;
  const Symbol rows = graph.constant(floats({2, 2}, {1, 2, 3, 4}));
  const auto body = [&](const Symbols& slice, const Symbols& /*states*/) {
    const Symbol scale = graph.add(ops::Squeeze{}, slice[0]);
    return LoopValues{{graph.call(inner.graph(), {rows, scale})[1]}};
  };
  graph.output("y", graph.foreach ({graph.input("x", DType::float32, {2})}, {}, body).outputs[0]);
  CHECK(compile_every_way(graph).run({{"x", floats({1, -1})}})["y"] ==
        floats({2, 2}, {4, 106, -4, 94}));
}

TEST_CASE("Malformed control flow is refused by name, and leaves the graph usable", "[control]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2});
  const Symbol flag = graph.input("flag", DType::boolean, {});
  const auto gives = [](Symbols values) { return [values = std::move(values)] { return values; }; };
  CHECK_FAILS(graph.cond(flag, gives({x}), gives({x, x}), "c"), invalid_argument,
              R"(If "c": its branches give 1 and 2 values)");
  CHECK_FAILS(graph.cond(flag, gives({x}), gives({flag}), "c"), invalid_argument,
              R"(If "c": value 0 is float32[2] in one branch, but bool[] in the other)");
  CHECK_FAILS(graph.cond(x, gives({x}), gives({x}), "c"), invalid_argument,
              R"(If "c": the condition has 2 elements)");

  const auto first = [](const Symbols& states) { return states[0]; };
  const auto loop = [&](Symbol state, const Symbols& next, std::int64_t limit = 5) {
    const auto body = [&](const Symbols& /*states*/) { return LoopValues{.states = next}; };
    return graph.while_loop({state}, first, body, {limit, "w"});
  };
  CHECK_FAILS(loop(x, {x}), invalid_argument, R"(Loop "w": the condition has 2 elements)");
  CHECK_FAILS(loop(flag, {}), invalid_argument, R"("w": it has 1 states, but its body gives 0)");
  CHECK_FAILS(loop(flag, {x}), invalid_argument, R"("w": state 0 starts as bool[])");
  CHECK_FAILS(loop(flag, {flag}, 0), invalid_argument, R"("w": max_iterations is 0)");
  CHECK_FAILS(graph.foreach ({}, {x}, pass_slices, {"f"}), invalid_argument,
              R"("f": it needs at least one data input)");
  CHECK_FAILS(graph.foreach ({flag}, {}, pass_slices, {"f"}), invalid_argument, R"(Loop "f")");
  CHECK_FAILS(graph.foreach ({x}, {}, pass_slices, {"f", -1}), invalid_argument,
              "its window is -1");
  CHECK(graph.nodes().empty());

  Symbol leaked;
  const auto leak = [&] { return Symbols{leaked = graph.add(ops::Neg{}, x)}; };
  graph.output("y", graph.cond(flag, leak, gives({x}), "owner")[0]);
  CHECK_FAILS(graph.add_node(ops::Abs{}, {leaked}, {.name = "thief"}), invalid_argument,
              R"(Abs "thief" uses a value from inside a body of "owner")");
  CHECK_FAILS(graph.cond(
                  flag, leak, [&] { return Symbols{leaked}; }, "pair"),
              invalid_argument, R"(uses a value from inside a body of "pair")");
  CHECK(runtime().compile(graph).run({{"x", floats({1, 2})}, {"flag", Tensor::scalar(true)}})[0] ==
        floats({-1, -2}));
}

TEST_CASE("Control flow nests 32 deep, and no deeper", "[control]") {
  const auto nested = [](int depth) {
    Graph graph;
    const Symbol data = graph.input("data", DType::float32, {dynamic});
    const std::function<Symbols(const Symbols&, int)> nest = [&](const Symbols& x, int level) {
      if (level > depth) return Symbols{graph.add(ops::Neg{}, x[0])};
      const auto body = [&](const Symbols& /*slices*/, const Symbols& states) {
        return LoopValues{.states = nest(states, level + 1)};
      };
      return graph.foreach ({data}, x, body, {"level " + std::to_string(level)}).states;
    };
    graph.output("y", nest({data}, 1)[0]);
    return graph;
  };
  const Graph deepest = nested(32);
  CHECK(compile_every_way(deepest).run({{"data", floats({3})}})["y"] == floats({-3}));
  CHECK_FAILS(nested(33), unsupported, R"(nested more than 32 deep at node "level 33")");

  Graph caller;
  const Symbol x = caller.input("x", DType::float32, {1});
  const auto call = [&] { return caller.call(deepest, {x}); };
  CHECK_FAILS(caller.cond(x, call, call, "top"), unsupported, R"(32 deep at node "top")");
}

}  // namespace troupe::test
