// What holds on any GPU. These run on simulations, and on a real one if there is one.

#include <catch2/generators/catch_generators_range.hpp>

#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/networks.hpp"

namespace troupe::test {
namespace {

/// Looks "ids" up in a table of three rows, by a node named "lookup", and goes on computing.
Graph lookup_and_more() {
  Graph graph;
  const Symbol ids = graph.input("ids", DType::int64, {dynamic});
  Symbol x =
      graph.add_node(ops::Gather{}, {graph.constant(random({3, 4})), ids}, {.name = "lookup"})[0];
  x = graph.add(ops::Softmax{}, graph.add(ops::MatMul{}, x, graph.constant(random({4, 4}))));
  graph.output("y", x);
  return graph;
}

/// Multiplies "x" by a matrix and bends it, until the sum of all its sizes passes "limit".
Graph settling_loop(std::int64_t most) {
  Graph graph;
  const Symbol limit = graph.input("limit", DType::float32, {});
  const Symbol matrix = graph.constant(random({8, 8}));
  const LoopValues last = graph.while_loop(
      {graph.input("x", DType::float32, {1, 8}), graph.constant(Tensor::scalar(0.0F))},
      [&](const Symbols& now) { return graph.add(ops::Less{}, now[1], limit); },
      [&](const Symbols& now) {
        const Symbol x = graph.add(ops::Sigmoid{}, graph.add(ops::MatMul{}, now[0], matrix));
        const Symbol total = graph.add(ops::Add{}, now[1], graph.add(ops::ReduceL1{false}, x));
        return LoopValues{.outputs = most == endless ? Symbols{} : Symbols{x},
                          .states = {x, total}};
      },
      {.max_iterations = most, .pad = false});
  graph.output("total", last.states[1]);
  if (most != endless) graph.output("steps", last.outputs[0]);
  return graph;
}

Inputs up_to(float limit) { return {{"x", random({1, 8})}, {"limit", Tensor::scalar(limit)}}; }

}  // namespace

TEST_CASE("Networks give the CPU's results on a GPU, at any size", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const CompileOptions options{.optimize = GENERATE(true, false)};
  check_like_cpu(gpu.compile(convolutional_network(), options),
                 {{{"images", random({1, 3, 32, 32})}}, {{"images", random({3, 3, 19, 23})}}});
  check_like_cpu(gpu.compile(encoder_network(), options),
                 {sentences(1, 1), sentences(3, 7), sentences(2, 32), sentences(3, 7)});
}

TEST_CASE("Networks stay close to float32 in each lower precision", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Precision precision = GENERATE(Precision::tf32, Precision::f16, Precision::bf16);
  const auto check = [&](const Graph& graph, const Inputs& inputs) {
    const Tensor actual = gpu.compile(graph, {.precision = precision}).run(inputs)[0];
    CHECK(actual.dtype() == DType::float32);
    CHECK(cosine_similarity(actual, runtime().compile(graph).run(inputs)[0]) >= 0.99);
  };
  check(convolutional_network(), {{"images", random({2, 3, 32, 32})}});
  check(encoder_network(), sentences(2, 32));
  check(encoder_network(), sentences(1, 3));
}

TEST_CASE("Sums of integer products do not overflow in float16", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const Tensor weights = Tensor::of<std::int8_t>({8, 1}, std::vector<std::int8_t>(8, 100));
  const Symbol sums = graph.add(ops::MatMulInteger{}, graph.input("x", DType::uint8, {1, 8}),
                                graph.constant(weights), graph.input("zero", DType::uint8, {}));
  graph.output("y", graph.add(ops::Cast{DType::float32}, sums));
  const Inputs inputs{{"x", Tensor::of<std::uint8_t>({1, 8}, std::vector<std::uint8_t>(8, 255))},
                      {"zero", Tensor::scalar(std::uint8_t{5})}};
  CHECK(gpu.compile(graph, {.precision = Precision::f16}).run(inputs)[0] ==
        floats({1, 1}, {8 * 250 * 100}));
}

TEST_CASE("Requests in flight together on a GPU get their own results", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Model model = gpu.compile(encoder_network(), {.optimize = GENERATE(true, false)});
  const Model reference = runtime().compile(model.graph());
  const Stream stream = model.stream({.max_in_flight = 6});
  std::vector<Pending> pending;
  const auto request = [](std::size_t index) {
    const auto turn = static_cast<std::int64_t>(index);
    return sentences(1 + turn % 2, 4 + turn % 3);
  };
  while (pending.size() < 120) pending.push_back(stream.push(request(pending.size())));
  for (std::size_t index = 0; index < pending.size(); ++index) {
    CHECK_THAT(pending[index].wait()[0], Near(reference.run(request(index))[0], 1e-4));
  }
}

TEST_CASE("A loop whose end depends on the data gives the CPU's results on a GPU", "[gpu][quick]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const std::int64_t most = GENERATE(5, 1500);
  check_like_cpu(gpu.compile(settling_loop(most)), {up_to(-1), up_to(9), up_to(300), up_to(1e9)});
}

TEST_CASE("A foreach with a branch inside gives the CPU's results on a GPU", "[gpu][quick]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const Symbol zero = graph.constant(Tensor::scalar(0.0F));
  const auto step = [&](const Symbols& row, const Symbols& states) {
    const Symbol is_up = graph.add(ops::Greater{}, graph.add(ops::ReduceSum{}, row[0]), zero);
    const Symbol next = graph.cond(
        is_up, [&] { return Symbols{graph.add(ops::Add{}, states[0], row[0])}; },
        [&] { return Symbols{states[0]}; })[0];
    // The states trade places.
    return LoopValues{.outputs = {next}, .states = {states[1], next}};
  };
  const LoopValues last =
      graph.foreach ({graph.input("rows", DType::float32, {dynamic, 3})},
                     {graph.constant(random({3})), graph.constant(random({3}))}, step);
  graph.output("steps", last.outputs[0]);
  graph.output("state", last.states[0]);
  check_like_cpu(
      gpu.compile(graph),
      {{{"rows", random({0, 3})}}, {{"rows", random({4, 3})}}, {{"rows", random({1100, 3})}}});
}

TEST_CASE("A state may grow on a GPU, and a callback sees each iteration", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const bool reports = GENERATE(true, false);
  Graph graph;
  std::vector<std::int64_t> log;
  const auto grow = [&](Symbol /*index*/, const Symbols& states) {
    const Symbol sum = graph.add(ops::ReduceSum{}, states[0]);
    if (reports) note_in_log(graph, sum, log);
    return LoopValues{.states = {graph.add(ops::Concat{}, states[0], sum)}};
  };
  const Symbols first{graph.input("x", DType::int64, {1})};
  graph.output("y", count_up(graph, number(graph, 4), first, {100}, grow).states[0]);
  CHECK(gpu.compile(graph).run({{"x", integers({1})}})[0] == integers({1, 1, 2, 4, 8}));
  if (reports) CHECK(log == std::vector<std::int64_t>{1, 2, 4, 8});
}

TEST_CASE("An endless loop on a GPU stops when it is cancelled or its deadline passes", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Model model = gpu.compile(settling_loop(endless));
  const Inputs for_ever = up_to(std::numeric_limits<float>::infinity());
  const Pending pending = model.submit(for_ever);
  CHECK_FAILS(model.run(for_ever, {.deadline = std::chrono::milliseconds(30)}), deadline_exceeded,
              "");
  pending.cancel();
  CHECK_FAILS(pending.wait(), cancelled, "");
  check_like_cpu(model, {up_to(20)});
}

TEST_CASE("An index out of range on a GPU fails that request, with the node's name", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Model model =
      gpu.compile(lookup_and_more(), {.outputs_stay_on_device = GENERATE(false, true)});
  // The later rounds launch a recording.
  for (int round = 0; round < 4; ++round) {
    const Pending bad = model.submit({{"ids", integers({0, 7})}});
    const Pending good = model.submit({{"ids", integers({0, 2})}});
    CHECK_FAILS(bad.wait(), invalid_argument,
                "\"lookup\": index 7 is outside axis 0, which accepts -3 to 2");
    CHECK(good.wait()[0].shape() == Shape{2, 4});
  }
}

TEST_CASE("A fault in a loop on a GPU names the iteration", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const auto step = [&](const Symbols& id, const Symbols& states) {
    return LoopValues{.states = {graph.add(ops::Add{}, states[0], pick(graph, id[0]))}};
  };
  graph.output("sum", graph
                          .foreach ({graph.input("ids", DType::int64, {dynamic, 1})},
                                    {graph.constant(integers({0}))}, step, {.name = "sum"})
                          .states[0]);
  const Model model = gpu.compile(graph, {.optimize = GENERATE(true, false)});
  Tensor ids = Tensor::zeros(DType::int64, {100, 1});
  ids.edit<std::int64_t>()[70] = 3;
  ids.edit<std::int64_t>()[71] = 9;
  CHECK_FAILS(model.run({{"ids", ids}}), invalid_argument, "\"sum[70]/pick\": index 3 is outside");
  ids.edit<std::int64_t>()[70] = ids.edit<std::int64_t>()[71] = 2;
  CHECK(model.run({{"ids", ids}})[0] == integers({40}));
}

TEST_CASE("Running out of a GPU's memory fails that request, with the node's name", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  const Symbol length =
      graph.add(ops::Unsqueeze{}, number_input(graph, "length"), graph.constant(integers({0})));
  const Symbol wide = graph.add_node(ops::Tile{}, {x, length}, {.name = "widen"})[0];
  graph.output("sum", graph.add(ops::Neg{}, graph.add(ops::ReduceSum{}, wide)));
  const Model model = gpu.compile(graph);
  for (int round = 0; round < 4; ++round) {
    CHECK_FAILS(model.run({{"x", floats({1})}, {"length", number(1LL << 40)}}), out_of_memory,
                "\"widen\"");
    CHECK(model.run({{"x", floats({1})}, {"length", number(5)}})[0] == floats({-5}));
  }
}

TEST_CASE("Tensors can stay on a GPU between models", "[gpu]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {2, 2});
  graph.output("y", graph.add(ops::Transpose{}, graph.add(ops::Add{}, x, x)));
  const Model staying = gpu.compile(graph, {.outputs_stay_on_device = true});

  const Tensor first = gpu.runtime().transfer(floats({2, 2}, {1, 2, 3, 4}), cuda);
  const Tensor second = staying.run({{"x", first}})[0];
  CHECK(second.device() == cuda);
  CHECK(second.is_contiguous());
  CHECK(gpu.runtime().transfer(second, Device()) == floats({2, 2}, {2, 6, 4, 8}));
  CHECK(gpu.compile(graph).run({{"x", second}})[0] == floats({2, 2}, {4, 8, 12, 16}));

  const Tensor turned = Tensor::wrap(cuda, DType::float32, {2, 2}, {1, 2}, first.address());
  CHECK(gpu.compile(graph).run({{"x", turned}})[0] == floats({2, 2}, {2, 4, 6, 8}));

  CHECK_FAILS(second.values<float>(), invalid_argument, "cuda:0");
  CHECK_FAILS(runtime().compile(graph).run({{"x", second}}), invalid_argument,
              "input \"x\" is on cuda:0, but the model is on cpu");
}

}  // namespace troupe::test
