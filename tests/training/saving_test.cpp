#include <onnx/checker.h>

#include "tests/support/loops.hpp"
#include "tests/support/networks.hpp"
#include "tests/training/models.hpp"

namespace troupe::test {
namespace {

/// A foreach around a cond around a while_loop with padding.
Graph nested_control_flow() {
  Graph graph("nested");
  const Symbol x = graph.input("x", DType::float32, {dynamic, 2});
  const Symbol w = graph.constant(floats({0.5, -2}), "w");
  const LoopValues all = graph.foreach ({x}, {w}, [&](const Symbols& row, const Symbols& state) {
    const Symbols next = graph.cond(
        graph.add(ops::Relu{}, graph.add(ops::ReduceSum{}, row[0])),
        [&] {
          const LoopValues powers = count_up(graph, number(graph, 2), state, {.max_iterations = 3},
                                             [&](Symbol, const Symbols& now) {
                                               const Symbol power =
                                                   graph.add(ops::Mul{}, now[0], w);
                                               return LoopValues{{power}, {power}};
                                             });
          return Symbols{graph.add(ops::ReduceMean{.keepdims = false}, powers.outputs[0],
                                   graph.constant(integers({0})))};
        },
        [&] { return Symbols{graph.add(ops::Add{}, state[0], row[0])}; });
    return LoopValues{next, next};
  });
  graph.output("steps", all.outputs[0]);
  graph.output("last", all.states[0]);
  return graph;
}

void check_round_trip(const Graph& graph, const std::string& name,
                      const std::vector<Inputs>& requests) {
  CAPTURE(graph.name(), name);
  const Scratch scratch;
  graph.save(scratch / name);
  if (name.ends_with(".onnx"))
    CHECK_NOTHROW(onnx::checker::check_model((scratch / name).string(), true));
  const Graph loaded = Graph::load(scratch / name);
  const auto names = [](const std::vector<Port>& ports) {
    Strings texts;
    for (const Port& port : ports) texts.push_back(port.name + " " + to_string(port.type));
    std::ranges::sort(texts);
    return texts;
  };
  CHECK(names(loaded.inputs()) == names(graph.inputs()));
  CHECK(names(loaded.weights()) == names(graph.weights()));
  for (const Inputs& request : requests) {
    const Outputs actual = runtime().compile(loaded).run(request);
    for (const auto& [output, value] : runtime().compile(graph).run(request)) {
      CHECK_THAT(dense_of(actual.value(output)), Near(dense_of(value)));
    }
  }
}

}  // namespace

TEST_CASE("A graph comes back from ONNX and from Troupe's format as it was", "[saving]") {
  const std::string name = GENERATE("graph.onnx", "graph.troupe");
  const Layers layers{.batch_norm = true, .dropout = true, .table = true};
  check_round_trip(classifier(layers), name, {batch_numbered(0, layers)});
  check_round_trip(convolutional_network(), name, {{{"images", random({2, 3, 32, 32})}}});
  check_round_trip(encoder_network(), name, {sentences(2, 5)});
  check_round_trip(nested_control_flow(), name, {{{"x", floats({3, 2}, {1, 2, -3, 1, 4, 4})}}});
  check_round_trip(nested_control_flow().extract({"last"}), name, {{{"x", random({0, 2})}}});
}

TEST_CASE("What ONNX cannot say is refused there, and kept in Troupe's format",
          "[saving][sparse][custom]") {
  const Scratch scratch;
  Graph sparse;
  const Symbol matrix =
      sparse.constant(SparseTensor::from_dense(Storage::csr, floats({2, 2}, {0, 3, 4, 0})));
  sparse.output("y", sparse.add(ops::Dot{true}, matrix, sparse.input("x", DType::float32, {2, 1})));
  CHECK_FAILS(sparse.save(scratch / "a.onnx"), unsupported, "ONNX has no sparse values");
  check_round_trip(sparse, "a.troupe", {{{"x", random({2, 1})}}});

  const Graph own = graph_of(custom(
      {.forward = [](ForwardCall& call) { call.output().assign(times(call.argument(), 3)); }}));
  CHECK_FAILS(own.save(scratch / "a.onnx"), unsupported, ".troupe");
  check_round_trip(own, "a.troupe", {{{"x", random({4})}}});
  CHECK(std::filesystem::is_empty(scratch / ""));
}

TEST_CASE("A saved graph that is cut short, or whose sparse tensor is malformed, is refused",
          "[saving][sparse]") {
  const Scratch scratch;
  Graph graph;
  graph.output("y", graph.constant(SparseTensor::row_sparse({99, 1}, floats({2, 1}, {1, 2}),
                                                            integers({'A', 'B'}))));
  graph.save(scratch / "good.troupe");
  std::string bytes = scratch.read("good.troupe");
  for (std::size_t size = 8; size < bytes.size(); ++size) {
    CHECK_FAILS(Graph::load(scratch.write("cut.troupe", bytes.substr(0, size))), invalid_model,
                "truncated");
  }
  bytes[bytes.rfind('A')] = 'C';
  CHECK_FAILS(Graph::load(scratch.write("bad.troupe", bytes)), invalid_model,
              "66 after 67, but must be strictly increasing");
  bytes[8] = 3;
  CHECK_FAILS(Graph::load(scratch.write("new.troupe", bytes)), unsupported, "version 3");
}

TEST_CASE("A graph in each version of the format opens", "[saving][formats]") {
  // It holds the running products of the rows of x, their gradient, the product of a csr matrix
  // with them, and the sum of a weight with the elements 0 to 99.
  const Graph graph = Graph::load(stored_file(GENERATE("graph_1.troupe", "graph_2.troupe")));
  const Outputs out = runtime().compile(graph).run({{"x", floats({2, 1}, {3, -5})}});
  CHECK(out["products"] == floats({2, 1}, {3, -15}));
  CHECK(out["gradient"] == floats({2, 1}, {-4, 3}));
  CHECK(out["swapped"] == floats({2, 1}, {-30, 3}));
  CHECK(out["total"] == floats({4950}));
  CHECK(graph.weights().at(0).name == "ramp");
}

TEST_CASE("An extract has only what its outputs need", "[saving]") {
  const Graph whole = classifier();
  const Graph part = whole.extract({"scores"});
  REQUIRE(part.inputs().size() == 1);
  const Inputs batch = batch_numbered(0);
  CHECK(runtime().compile(part).run({{"x", batch["x"]}})[0] ==
        runtime().compile(whole).run(batch)["scores"]);
  CHECK_FAILS(whole.extract({"score"}), invalid_argument, "did you mean \"scores\"");
}

}  // namespace troupe::test
