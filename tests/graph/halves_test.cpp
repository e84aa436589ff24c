// On the CPU, 16-bit values pass between nodes in float32.

#include <bit>
#include <cmath>
#include <numbers>

#include "messaging/tensor/minifloat.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

Tensor halves(std::initializer_list<float> values) { return floats(values).cast(DType::float16); }

Outputs run_both_ways(const Graph& graph, const Inputs& inputs) {
  return runtime().compile(graph, {.optimize = GENERATE(true, false)}).run(inputs);
}

}  // namespace

TEST_CASE("A float16 model does not overflow between its nodes", "[halves]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float16, {2});
  const Symbol power = graph.add(ops::ReduceMean{}, graph.add(ops::Mul{}, x, x));
  graph.output("y", graph.add(ops::Div{}, x, graph.add(ops::Sqrt{}, power)));
  graph.output("power", power);
  const Outputs outputs = run_both_ways(graph, {{"x", halves({-500, 500})}});
  CHECK(outputs["y"] == halves({-1, 1}));
  CHECK(outputs["power"] == halves({INFINITY}));
}

TEST_CASE("A Cast to 16 bits rounds, and nothing else does", "[halves]") {
  const auto [dtype, large] =
      GENERATE(std::pair{DType::float16, 2048.F}, std::pair{DType::bfloat16, 256.F});
  Graph graph;
  const Symbol x = graph.input("x", dtype, {1});
  const Symbol more = graph.add(ops::Add{}, x, graph.constant(floats({1}).cast(dtype)));
  graph.output("carried", graph.add(ops::Sub{}, more, x));
  graph.output("cast", graph.add(ops::Sub{}, graph.add(ops::Cast{dtype}, more), x));
  graph.output("cast alike", graph.add(ops::Sub{}, graph.add(ops::CastLike{}, more, more), x));
  graph.output("bits", graph.add(ops::BitCast{DType::uint16}, more));
  const Tensor given = floats({large}).cast(dtype);
  const Outputs outputs = run_both_ways(graph, {{"x", given}});
  CHECK(outputs["carried"] == floats({1}).cast(dtype));
  CHECK(outputs["cast"] == floats({0}).cast(dtype));
  CHECK(outputs["cast alike"] == floats({0}).cast(dtype));
  CHECK(outputs["bits"].item<std::uint16_t>() == *data_of<std::uint16_t>(given));
}

TEST_CASE("A loop carries 16-bit state in float32", "[halves]") {
  const Scratch folder;
  const auto path = folder.write("model.onnx", onnx_model(R"(
    count (float16[1] x, float16[1] step, int64 n) => (float16[1] total, float16[N, 1] totals) {
      total, totals = Loop(n, "", x) <body = add (int64 i, bool go, float16[1] sum)
                                            => (bool again, float16[1] next, float16[1] seen) {
        again = Identity(go)
        next = Add(sum, step)
        seen = Identity(next)
      }>
    })"));
  const Outputs outputs = run_both_ways(
      Graph::load(path),
      {{"x", halves({2048})}, {"step", halves({1})}, {"n", Tensor::scalar(std::int64_t{4})}});
  CHECK(outputs["total"] == halves({2052}));
  CHECK(outputs["totals"] == halves({2048, 2050, 2052, 2052}).reshape({4, 1}));
}

TEST_CASE("A float16 model is fused, and its table is not widened", "[halves]") {
  Graph graph;
  const auto weights = [&](const Shape& shape) {
    return graph.constant(random(shape).cast(DType::float16));
  };
  const auto number = [&](float value) {
    return graph.constant(Tensor::scalar(value).cast(DType::float16));
  };
  const Symbol rows =
      graph.add(ops::Gather{}, weights({50, 8}), graph.input("ids", DType::int64, {3}));
  const Symbol x =
      graph.add(ops::Add{}, graph.add(ops::MatMul{}, rows, weights({8, 8})), weights({8}));
  const Symbol curve =
      graph.add(ops::Erf{}, graph.add(ops::Div{}, x, number(std::numbers::sqrt2_v<float>)));
  graph.output(
      "y", graph.add(ops::Mul{}, graph.add(ops::Mul{}, x, graph.add(ops::Add{}, curve, number(1))),
                     number(0.5)));
  const Model model = runtime().compile(graph);
  CHECK(actor_ops(model) == Strings{"Gather", "Cast", "FusedMatMul", "Cast"});
  const Inputs inputs{{"ids", integers({4, 0, 49})}};
  CHECK_THAT(model.run(inputs)["y"],
             Near(runtime().compile(graph, {.optimize = false}).run(inputs)["y"], 1e-3));
}

TEST_CASE("The quick conversions of 16-bit floats are those of the general rule", "[halves]") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  constexpr std::uint32_t count = 1 << 16;
  const Tensor every = Tensor::uninitialized(dtype, {count});
  for (std::uint32_t bits = 0; bits < count; ++bits)
    data_of<std::uint16_t>(every)[bits] = static_cast<std::uint16_t>(bits);
  const Tensor wide = every.cast(DType::float32);
  CHECK_THAT(wide, Near(every.cast(DType::float64), 0));

  // Each value, the tie above it, and the neighbours of both.
  const std::uint32_t tie = dtype == DType::float16 ? 1U << 12U : 1U << 15U;
  for (const std::uint32_t offset : {0U, 1U, ~0U, tie - 1, tie, tie + 1}) {
    Tensor near = wide;
    for (float& value : near.edit<float>())
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) + offset);
    const Tensor rounded = near.cast(dtype);
    int wrong = 0;
    for (std::uint32_t at = 0; at < count; ++at)
      wrong += data_of<std::uint16_t>(rounded)[at] !=
                       encode_minifloat(dtype, near.values<float>()[at], {})
                   ? 1
                   : 0;
    CHECK(wrong == 0);
  }
}

}  // namespace troupe::test
