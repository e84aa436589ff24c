#include "tests/support/loops.hpp"
#include "tests/training/harness.hpp"

namespace troupe::test {
namespace {

/// tanh(x + h w)
Symbol recur(Graph& graph, Symbol x, Symbol h, Symbol w) {
  return graph.add(ops::Tanh{}, graph.add(ops::Add{}, x, graph.add(ops::MatMul{}, h, w)));
}

Symbols flattened(LoopValues values) {
  values.outputs.insert(values.outputs.end(), values.states.begin(), values.states.end());
  return values.outputs;
}

Symbol sum_is_positive(Graph& graph, Symbol x) {
  return graph.add(ops::Greater{}, graph.add(ops::ReduceSum{.keepdims = false}, x),
                   scalar_like(graph, x, 0));
}

}  // namespace

TEST_CASE("Gradients go through foreach, to its data, its states and what it captures",
          "[gradients][loops]") {
  const std::int64_t steps = GENERATE(0, 1, 5);
  CAPTURE(steps);
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        return flattened(graph.foreach ({in[0]}, {in[1]}, [&](const Symbols& x, const Symbols& h) {
          const Symbol next = recur(graph, graph.add(ops::Add{}, x[0], in[3]), h[0], in[2]);
          return LoopValues{{graph.add(ops::Mul{}, next, h[0])}, {next}};
        }));
      },
      {random({steps, 2, 3}), random({2, 3}), random({3, 3}), random({3})});
}

TEST_CASE("States that swap, stand still or are ignored pass their gradients on",
          "[gradients][loops]") {
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        const LoopValues all = graph.foreach (
            {in[0]}, {in[1], in[2], in[3], in[3], graph.add(ops::StopGradient{}, number(graph, 0))},
            [&](const Symbols& x, const Symbols& s) {
              return LoopValues{{x[0], in[3]},
                                {s[1], graph.add(ops::Mul{}, s[0], x[0]), s[2], x[0], s[4]}};
            });
        return Symbols{all.outputs[0], all.outputs[1], all.states[0], all.states[2], all.states[3]};
      },
      {random({3, 2}), random({2}), random({2}), random({2})});
}

TEST_CASE("A slice of a vector has its gradient", "[gradients][loops]") {
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        return flattened(graph.foreach ({in[0]}, {}, [&](const Symbols& x, const Symbols&) {
          return LoopValues{{graph.add(ops::Mul{}, x[0], x[0])}, {}};
        }));
      },
      {random({4})});
}

TEST_CASE("Gradients go through the steps that a while_loop takes, and ignore its padding",
          "[gradients][loops]") {
  const std::int64_t steps = GENERATE(0, 2, 9);
  const bool pad = GENERATE(true, false);
  CAPTURE(steps, pad);
  check_gradients(
      [&](Graph& graph, const Symbols& in) {
        return flattened(count_up(graph, in[0], {in[1]}, {.max_iterations = 4, .pad = pad},
                                  [&](Symbol, const Symbols& h) {
                                    const Symbol next = recur(graph, in[3], h[0], in[2]);
                                    return LoopValues{{next}, {next}};
                                  }));
      },
      {number(steps), random({2, 3}), random({3, 3}), random({3})});
}

TEST_CASE("A state may grow from one iteration to the next", "[gradients][loops]") {
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        return flattened(count_up(
            graph, number(graph, 3), {in[0]}, {.max_iterations = 9}, [&](Symbol, const Symbols& s) {
              const Symbol more = graph.add(ops::Sin{}, graph.add(ops::Mul{}, s[0], in[1]));
              return LoopValues{{}, {graph.add(ops::Concat{}, s[0], more)}};
            }));
      },
      {random({2}), random({})});
}

TEST_CASE("Only the chosen branch has a gradient, and what only the other reads gets zeros",
          "[gradients][loops]") {
  const float sign = GENERATE(1, -1);
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        return graph.cond(
            sum_is_positive(graph, in[0]),
            [&] {
              return Symbols{graph.add(ops::Exp{}, graph.add(ops::Mul{}, in[1], in[2])), in[1]};
            },
            [&] {
              return Symbols{graph.add(ops::Sin{}, graph.add(ops::Concat{}, in[1], in[3])), in[3]};
            });
      },
      {floats({sign}), random({3}), random({3}), random({2})});
}

TEST_CASE("Gradients go through control flow inside control flow", "[gradients][loops]") {
  const std::int64_t outer = GENERATE(0, 4);
  const std::int64_t inner = GENERATE(0, 2);
  CAPTURE(outer, inner);
  // The innermost loop runs 0, 1, 2 and 3 times, and both branches are taken.
  Tensor lengths = Tensor::zeros(DType::int64, {outer, 1});
  std::ranges::generate(lengths.edit<std::int64_t>(), [next = 0]() mutable { return next++; });
  check_gradients(
      [](Graph& graph, const Symbols& in) {
        const auto repeat = [&](Symbol x, Symbol h, Symbol times) {
          return count_up(graph, times, {h}, {.max_iterations = 9},
                          [&](Symbol, const Symbols& now) {
                            return LoopValues{{}, {recur(graph, x, now[0], in[3])}};
                          })
              .states;
        };
        return flattened(
            graph.foreach ({in[0], in[1]}, {in[2]}, [&](const Symbols& row, const Symbols& h) {
              const LoopValues all =
                  graph.foreach ({row[0]}, h, [&](const Symbols& x, const Symbols& g) {
                    const Symbols next = graph.cond(
                        graph.add(ops::Equal{}, row[1], number(graph, 2)),
                        [&] { return Symbols{graph.add(ops::Mul{}, x[0], g[0])}; },
                        [&] { return repeat(x[0], g[0], row[1]); });
                    const Symbol sized =
                        graph.add(ops::Reshape{}, next[0], graph.constant(integers({1, 3})));
                    return LoopValues{{sized}, {sized}};
                  });
              return LoopValues{{graph.add(ops::Cos{}, all.outputs[0])}, all.states};
            }));
      },
      {random({outer, inner, 1, 3}), lengths, random({1, 3}), random({3, 3})});
}

TEST_CASE("A sparse gradient stays sparse through a loop and a branch",
          "[gradients][loops][sparse]") {
  const Function looks_up = [](Graph& graph, const Symbols& in) {
    return flattened(graph.foreach ({in[0]}, {}, [&](const Symbols& ids, const Symbols&) {
      const auto rows = [&] { return Symbols{graph.add(ops::Embedding{true}, ids[0], in[1])}; };
      const Symbol first = graph.add(ops::ReduceMin{}, ids[0]);
      const Symbols chosen =
          graph.cond(first, rows, [&] { return Symbols{graph.add(ops::Exp{}, rows()[0])}; });
      return LoopValues{{chosen[0], rows()[0]}, {}};
    }));
  };
  const Tensor ids = Tensor::of<std::int64_t>({3, 2}, {0, 4, 4, 2, 2, 2});
  check_gradients(looks_up, {ids, random({6, 2})});

  Graph graph;
  const Symbol table = graph.input("table", DType::float32, {6, 2});
  const Symbol gradient =
      graph.gradients(looks_up(graph, {graph.constant(ids), table}), {table})[0];
  CHECK(graph.type(gradient).kind == Value::Kind::row_sparse);
}

TEST_CASE("A constant inside a body has a gradient", "[gradients][loops]") {
  Graph graph;
  const Symbol w = graph.constant(floats({2}), "w");
  const Symbol x = graph.input("x", DType::float32, {dynamic, 1});
  const Symbol y =
      graph
          .foreach ({x}, {graph.constant(floats({1}))},
                    [&](const Symbols& row, const Symbols& s) {
                      return LoopValues{
                          {}, {graph.add(ops::Mul{}, graph.add(ops::Mul{}, s[0], w), row[0])}};
                    })
          .states[0];
  graph.output("dw", graph.gradients({y}, {w})[0]);
  // y = 1 * 2 * 5 * w^3
  CHECK(runtime().compile(graph).run({{"x", floats({3, 1}, {1, 2, 5})}})[0] == floats({120}));
}

TEST_CASE("Gradients go through the Loop and the Scan of ONNX", "[gradients][loops]") {
  const Scratch scratch;
  const Graph model = Graph::load(scratch.write("loops.onnx", onnx_model(R"(
    g (double[2, 3] x, double[2] h) => (double[2] last, double[2, 3] stacked, double[2] looped) {
      last, stacked = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                            scan_output_axes = [1], body = b (double[2] s, double[2] c) => (double[2] t, double[2] u) {
        p = Mul(s, c)
        t = Sin(p)
        u = Add(t, c)
      }> (h, x)
      three = Constant <value = int64 {3}> ()
      looped = Loop <body = l (int64 i, bool go, double[2] a) => (bool on, double[2] z) {
        on = Identity(go)
        z = Mul(a, last)
      }> (three, , h)
    })")));
  check_gradients(
      [&](Graph& graph, const Symbols& in) {
        return graph.call(model, {graph.add(ops::Cast{DType::float64}, in[0]),
                                  graph.add(ops::Cast{DType::float64}, in[1])});
      },
      {random({2, 3}), random({2})});
}

}  // namespace troupe::test
