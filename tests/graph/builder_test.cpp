#include <set>

#include "graph/ir/op_registry.hpp"
#include "kernels/cpu/registry.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

TEST_CASE("The builder infers types, and leaves open what it cannot know", "[builder]") {
  Graph graph;
  const Symbol image = graph.input("image", DType::float32, {dynamic, 3, 32, dynamic});
  const Symbol filters = graph.constant(random({8, 3, 3, 3}));
  const Symbol features =
      graph.add(ops::Conv{.window = {.strides = {2, 2}, .pads = {1, 1, 1, 1}}}, image, filters);
  CHECK(to_string(graph.type(features)) == "float32[?, 8, 16, ?]");

  const Symbol pooled = graph.add(ops::Flatten{}, graph.add(ops::GlobalAveragePool{}, features));
  CHECK(to_string(graph.type(graph.add(ops::ArgMax{.axis = 1, .keepdims = false}, pooled))) ==
        "int64[?]");

  const Symbol anything = graph.input("anything", Type{DType::float32});
  CHECK(to_string(graph.type(graph.add(ops::Less{}, anything, pooled))) == "bool[...]");
}

TEST_CASE("A node that does not fit is refused with its inputs, and the graph goes on",
          "[builder]") {
  Graph graph("net");
  const Symbol x = graph.input("x", DType::float32, {2, 3});
  const Symbol w = graph.constant(random({4, 5}), "w");
  CHECK_FAILS(graph.add_node(ops::MatMul{}, {x, w}, {.name = "layer"}), invalid_argument,
              "MatMul \"layer\" in net: the columns of the left matrix and the rows of the right "
              "must be equal, but are 3 and 4\n"
              "  A  float32[2, 3]  from graph input \"x\"\n"
              "  B  float32[4, 5]  from initializer \"w\"");
  CHECK_FAILS(graph.add(ops::Add{}, x, graph.constant(integers({1}))), invalid_argument,
              "input B is int64, but must be float32 like A");
  CHECK_FAILS(graph.add(ops::Not{}, x), invalid_argument, "must be one of bool");
  CHECK_FAILS(graph.add(ops::Add{}, x), invalid_argument, "input B is missing");
  CHECK_FAILS(graph.add(ops::Add{}, x, x, x), invalid_argument, "it has 3 inputs, but needs 2");
  CHECK_FAILS(graph.add(ops::Softmax{.axis = 2}, x), invalid_argument, "accepts -2 to 1");
  CHECK_FAILS(graph.add(42, x), invalid_argument, "expected an operator");
  CHECK_FAILS(Graph().add(ops::Relu{}, x), invalid_argument, "belongs to another graph");
  CHECK_FAILS(graph.input("x", DType::float32, {}), invalid_argument, "already an input");
  CHECK(graph.nodes().empty());

  graph.output("y", graph.add(ops::Neg{}, x));
  CHECK(runtime().compile(graph).run({{"x", floats({2, 3}, {1, 2, 3, 4, 5, 6})}})["y"] ==
        floats({2, 3}, {-1, -2, -3, -4, -5, -6}));
}

TEST_CASE("A graph calls another, and a call that fails leaves nothing behind", "[builder]") {
  Graph inner;
  const Symbol a = inner.input("a", DType::float32, {dynamic});
  inner.output("b",
               inner.add(ops::Add{}, inner.add(ops::Neg{}, a), inner.constant(floats({10, 20}))));
  const Model model = runtime().compile(inner);

  Graph outer;
  const Symbol x = outer.input("x", DType::float32, {2});
  CHECK_FAILS(outer.call(inner, {outer.constant(floats({1, 2, 3}))}), invalid_argument,
              "do not broadcast");
  CHECK_FAILS(outer.call(inner, {}), invalid_argument, R"(input "a" is missing)");
  CHECK(outer.nodes().empty());

  const Symbol once = outer.call(model.graph(), {x}).front();
  outer.output("once", once);
  outer.output("twice", outer.call(inner, {once}).front());
  const Outputs outputs = runtime().compile(outer).run({{"x", floats({1, 2})}});
  CHECK(outputs["once"] == floats({9, 18}));
  CHECK(outputs["twice"] == floats({1, 2}));
}

TEST_CASE("A constant is safe from later changes to the memory it came from", "[builder]") {
  std::vector<float> values{1, 2};
  Graph graph;
  graph.output("c", graph.constant(Tensor::wrap<float>({2}, values.data())));
  values[0] = 9;
  CHECK(runtime().compile(graph).run({})["c"] == floats({1, 2}));
}

TEST_CASE("Every declared operator has a shape rule and a CPU kernel or an actor", "[builder]") {
  const std::set<std::string_view> without_kernels{
      "AllReduce", "FusedElementwise", "If", "Loop", "Region", "Remote", "Transfer", "Unsupported"};
  for (const ir::OpDef& def : ir::OpRegistry::builtin().all()) {
    CAPTURE(def.name);
    if (def.definition) continue;
    CHECK((def.shapes != nullptr || def.types != nullptr));
    CHECK(kernels::cpu::registry().has(def) != without_kernels.contains(def.name));
  }
}

}  // namespace troupe::test
