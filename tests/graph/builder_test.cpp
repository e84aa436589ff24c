#include <limits>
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

TEST_CASE("A call takes its inputs by name, in any order", "[builder]") {
  Graph inner;
  const Symbol minuend = inner.input("minuend", DType::float32, {2});
  inner.output("difference", minuend - inner.input("subtrahend", DType::float32, {2}));

  Graph outer;
  const Symbol x = outer.input("x", DType::float32, {2});
  const Symbol y = outer.constant(floats({10, 20}));
  CHECK_FAILS(outer.call(inner, {{"minuend", x}}), invalid_argument,
              R"(input "subtrahend" is missing; expected float32[2])");
  CHECK_FAILS(outer.call(inner, {{"minuend", x}, {"subtrahnd", y}}), invalid_argument,
              R"(the called graph has no input "subtrahnd"; did you mean "subtrahend"?)");
  CHECK_FAILS(outer.call(inner, {{"x", x}}), invalid_argument,
              R"(has no input "x"; it has minuend, subtrahend)");
  CHECK_FAILS(outer.call(inner, {{"minuend", x}, {"minuend", y}}), invalid_argument,
              R"(input "minuend" is given twice)");
  // Braces that could be either kind of list are taken in order.
  CHECK_FAILS(outer.call(inner, {{}, {}}), invalid_argument, R"(input "minuend" is missing)");
  CHECK(outer.nodes().empty());

  const Symbols both{x, y};
  outer.output("by name", outer.call(inner, {{"subtrahend", x}, {"minuend", y}}).front());
  outer.output("in order", outer.call(inner, {both.begin(), both.end()}).front());
  const Outputs outputs = runtime().compile(outer).run({{"x", floats({1, 2})}});
  CHECK(outputs["by name"] == floats({9, 18}));
  CHECK(outputs["in order"] == floats({-9, -18}));
}

TEST_CASE("Arithmetic on symbols adds nodes, with a number on either side", "[builder]") {
  Graph first;
  const Symbol x = first.input("x", DType::float32, {2});
  const Symbol y = first.constant(floats({4, 8}));
  Graph graph = std::move(first);
  graph.output("symbols", (x + y) * x - y / x);
  graph.output("right", (x + 1) * 3 / 2 - 0.25);
  graph.output("left", 1 + 2 * (10 - 8.0F / x));
  graph.output("negated", -x);
  const Outputs outputs = runtime().compile(graph).run({{"x", floats({1, 2})}});
  CHECK(outputs["symbols"] == floats({1, 16}));
  CHECK(outputs["right"] == floats({2.75, 4.25}));
  CHECK(outputs["left"] == floats({5, 13}));
  CHECK(outputs["negated"] == floats({-1, -2}));
}

TEST_CASE("A number takes the symbol's dtype, and keeps all of its digits", "[builder]") {
  Graph graph;
  const Symbol half = graph.input("half", DType::float16, {1});
  CHECK(graph.type(0.1 * half).dtype == DType::float16);
  CHECK(graph.type(half - std::numeric_limits<float>::infinity()).dtype == DType::float16);

  Graph exact;
  constexpr std::int64_t odd = (std::int64_t{1} << 62) + 1;
  constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  const Symbol n = exact.input("n", DType::int64, {1});
  exact.output("sum", n + odd);
  exact.output("quotient", n / -2.0);
  exact.output("unsigned", most - exact.add(ops::Cast{DType::uint64}, n));
  const Outputs outputs = runtime().compile(exact).run({{"n", integers({7})}});
  CHECK(outputs["sum"] == integers({odd + 7}));
  CHECK(outputs["quotient"] == integers({-3}));
  CHECK(outputs["unsigned"].item<std::uint64_t>() == most - 7);
}

TEST_CASE("A number that the symbol's dtype cannot hold is refused", "[builder]") {
  const auto [dtype, number, text] = GENERATE(table<DType, double, std::string>({
      {DType::int32, 0.5, "0.5"},
      {DType::int8, 128, "128"},
      {DType::uint8, -1, "-1"},
      {DType::uint64, -1, "-1"},
      {DType::int64, 1e19, "1e+19"},
      {DType::int64, std::numeric_limits<double>::quiet_NaN(), "nan"},
      {DType::float16, 1e6, "1000000"},
      {DType::float16, 1e-12, "1e-12"},
      {DType::float32, 1e39, "1e+39"},
      {DType::boolean, 1, "1"},
  }));
  Graph graph;
  const Symbol x = graph.input("x", dtype, {2});
  const std::string fault = "the number " + text + " takes the symbol's dtype, " +
                            std::string(to_string(dtype)) + ", which cannot hold it";
  CHECK_FAILS(x * number, invalid_argument, "Mul: " + fault);
  CHECK_FAILS(number - x, invalid_argument, "Sub: " + fault);
  CHECK(graph.nodes().empty());
}

TEST_CASE("Arithmetic needs symbols of one graph that still exists", "[builder]") {
  Graph graph;
  Graph other;
  const Symbol x = graph.input("x", DType::float32, {2});
  const Symbol orphan = Graph().input("x", DType::float32, {2});
  CHECK_FAILS(x + Symbol(), invalid_argument, "Add: the symbol is null");
  CHECK_FAILS(-Symbol(), invalid_argument, "Neg: the symbol is null");
  CHECK_FAILS(orphan + 1, invalid_argument, "the symbol's graph no longer exists");
  CHECK_FAILS(x + other.constant(floats({1})), invalid_argument, "belongs to another graph");
  CHECK_FAILS(x + graph.constant(integers({1})), invalid_argument, "must be float32 like A");
  CHECK(graph.nodes().empty());
}

TEST_CASE("Arithmetic in a lambda goes into its body", "[builder]") {
  Graph graph;
  const Symbol rows = graph.input("rows", DType::float32, {3, 1});
  const Symbol step = graph.constant(floats({10}));
  Symbol inside;
  const auto body = [&](const Symbols& row, const Symbols& sum) {
    inside = step / 2 + sum[0] + 2 * row[0];
    return LoopValues{.states = {inside}};
  };
  graph.output("sum", graph.foreach ({rows}, {step}, body).states[0]);
  CHECK_FAILS(inside + 1, invalid_argument, "Add uses a value from inside a body");
  CHECK(graph.nodes().size() == 1);
  CHECK(runtime().compile(graph).run({{"rows", floats({3, 1}, {1, 2, 3})}})["sum"] == floats({37}));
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
      "AllReduce", "CachedAttention", "Fetch",  "FusedElementwise", "If",
      "Loop",      "Region",          "Remote", "Transfer",         "Unsupported"};
  for (const ir::OpDef& def : ir::OpRegistry::builtin().all()) {
    CAPTURE(def.name);
    if (def.definition) continue;
    CHECK((def.shapes != nullptr || def.types != nullptr));
    CHECK(kernels::cpu::registry().has(def) != without_kernels.contains(def.name));
  }
}

}  // namespace troupe::test
