#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "graph/ir/op_registry.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

Strings input_ports(const Graph& graph) {
  Strings ports;
  for (const Port& port : graph.inputs()) ports.push_back(port.name + ' ' + to_string(port));
  return ports;
}

Array array(const Tensor& value) { return runtime().array(value); }

}  // namespace

TEST_CASE("A parameter is kept whole, as it prints", "[operator]") {
  CHECK(Parameter(true).text() == "1");
  CHECK(Parameter(false).text() == "0");
  CHECK(Parameter({3, 3}).text() == "(3,3)");
  CHECK(Parameter(Shape{3}).text() == "(3,)");
  CHECK(Parameter(0.123456789).text() == "0.123456789");
  CHECK(Parameter(1.0000001F).text() == "1.0000001");
  CHECK(Parameter("two words").text() == "two words");
  CHECK(Parameter(DType::int8).text() == "int8");
}

TEST_CASE("Parameters are set by name or by position, and the last value counts", "[operator]") {
  const Array x = array(floats({-2, 4}));
  const Tensor halved = floats({-1, 4});
  CHECK(Operator("LeakyRelu").set("alpha", 9).set("alpha", 0.5).input(x).invoke()[0].read() ==
        halved);
  CHECK(Operator("LeakyRelu").set("alpha", 9).set(1, "0.5").set(7, x).invoke()[0].read() == halved);
  CHECK(Operator("LeakyRelu")(x, 0.5).invoke()[0].read() == halved);
}

TEST_CASE("Named inputs are bound by name, in a graph and in a call", "[operator]") {
  CHECK(Operator("Sub")
            .input("B", array(floats({1})))
            .input("A", array(floats({5})))
            .invoke()[0]
            .read() == floats({4}));

  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  graph.output("y", Operator("Sub").input("B", floats({1})).input("A", x).add_to(graph)[0]);
  CHECK(y_for(runtime().compile(graph), floats({5})) == floats({4}));
}

TEST_CASE("An optional input is left out by a null one, or by not naming it", "[operator]") {
  const Array x = array(floats({-5, 5}));
  const Tensor one = Tensor::scalar(1.F);
  CHECK(Operator("Clip")(x, Array(), one).invoke()[0].read() == floats({-5, 1}));
  CHECK(Operator("Clip").input("max", one).input("X", x).invoke()[0].read() == floats({-5, 1}));
  CHECK(Operator("Clip").input("X", x).input("min", Array()).invoke()[0].read() == x.read());
}

TEST_CASE("Variadic inputs are counted, and variadic outputs asked for", "[operator]") {
  const Arrays parts{array(floats({1})), array(floats({2, 3})), array(floats({4}))};
  const Array whole = Operator("Concat").set("axis", 0).input(parts).invoke()[0];
  CHECK(whole.read() == floats({1, 2, 3, 4}));
  const Arrays halves = Operator("Split").set("num_outputs", 2).input(whole).invoke();
  REQUIRE(halves.size() == 2);
  CHECK(halves[1].read() == floats({3, 4}));
}

TEST_CASE("A required input that is left out of a node becomes a named input", "[operator]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1, 2});
  const Symbol product = Operator("Gemm").set("transB", true).input("A", x).add_to(graph, "fc1")[0];
  graph.output("y", Operator("Add").input(product).add_to(graph)[0]);

  CHECK(input_ports(graph) == Strings{"x float32[1, 2]", "fc1_B float32[...]", "B float32[...]"});
  const Outputs outputs = runtime().compile(graph).run(
      {{"x", floats({1, 2}, {1, 2})}, {"fc1_B", floats({1, 2}, {3, 4})}, {"B", floats({100})}});
  CHECK(outputs["y"] == floats({1, 1}, {111}));
}

TEST_CASE("A node that is refused leaves no inputs behind", "[operator]") {
  Graph graph;
  const Symbol text = graph.input("text", DType::string, {1});
  CHECK_FAILS(Operator("Gemm").input(text).add_to(graph, "fc"), invalid_argument, "string");
  CHECK(graph.inputs().size() == 1);
  CHECK(Operator("Gemm").add_to(graph, "fc").size() == 1);
}

TEST_CASE("A key between double underscores stays on the node unchecked", "[operator]") {
  Graph graph;
  graph.output("y", Operator("Relu").set("__lr_mult__", 0.5).add_to(graph)[0]);
  CHECK(graph.nodes().at(0).attributes == Parameters{{"__lr_mult__", "0.5"}});
}

TEST_CASE("A call writes into the arrays that it is given", "[operator]") {
  const Array x = array(floats({-1, 2}));
  const Array y = array(floats({7, 7}));
  Operator("Relu")(x).invoke(y);
  CHECK(y.read() == floats({0, 2}));

  SECTION("even an input") {
    Operator("Neg")(x).invoke(x);
    CHECK(x.read() == floats({1, -2}));
  }
  SECTION("or fills an empty list") {
    Arrays outputs;
    Operator("Neg")(x).invoke(outputs);
    CHECK(outputs.at(0).read() == floats({1, -2}));
  }
  SECTION("which may be for the optional outputs too") {
    const Operator normalize = Operator("LayerNormalization")(x, floats({1, 1}));
    CHECK(normalize.invoke().size() == 1);
    Arrays all{y, array(floats({0})), array(floats({0}))};
    normalize.invoke(all);
    CHECK(all[1].read() == floats({0.5}));
  }
  SECTION("and resizes nothing") {
    CHECK_FAILS(Operator("Relu")(x).invoke(array(floats({1, 2, 3}))), invalid_argument,
                "output 0 is float32[2], but the array that is given for it is float32[3]");
    CHECK_FAILS(Operator("Relu")(x).invoke(array(integers({1, 2}))), invalid_argument, "int64[2]");
    Arrays two{x, y};
    CHECK_FAILS(Operator("Relu")(x).invoke(two), invalid_argument, "output");
    CHECK_FAILS(Operator("Relu")(x).invoke(Array()), invalid_argument, "null");
  }
}

TEST_CASE("A call with no array runs where its output is, or where it is told", "[operator]") {
  const ops::Custom seven = custom({
      .arguments = {},
      .infer_dtypes = [](InferredDTypes& dtypes) { dtypes.outputs.set(0, DType::float32); },
      .infer_shapes = [](InferredShapes& shapes) { shapes.outputs.set(0, {1}); },
      .forward = [](ForwardCall& call) { call.output().assign(floats({7})); },
  });
  const Array output = array(floats({0}));
  Operator(seven.op_type).invoke(output);
  CHECK(output.read() == floats({7}));
  CHECK(Operator(seven.op_type).on(runtime()).invoke()[0].read() == floats({7}));
  CHECK(Operator("Neg")(floats({1})).on(runtime()).invoke()[0].read() == floats({-1}));
  CHECK_FAILS(Operator(seven.op_type).invoke(), invalid_argument, "Operator::on must say where");
}

TEST_CASE("The builder names what is wrong with a parameter", "[operator]") {
  const Array x = array(floats({1}));
  const auto call = [&](Operator builder) { return builder.input(x).invoke(); };
  CHECK_FAILS(Operator("Sofmax"), invalid_argument,
              R"(there is no operator "Sofmax"; did you mean "Softmax"?)");
  CHECK_FAILS(call(Operator("Softmax").set("axes", 0)), invalid_argument,
              R"(Softmax(axes=0): there is no attribute "axes"; did you mean "axis"?)");
  CHECK_FAILS(call(Operator("Softmax").set("axis", "1 2")), invalid_argument,
              R"(Softmax(axis=1 2): attribute axis is "1 2"; expected an integer)");
  CHECK_FAILS(call(Operator("Softmax").set("axis", "99999999999999999999")), invalid_argument,
              "which is out of range");
  CHECK_FAILS(call(Operator("Softmax").set("axis", 5)), invalid_argument, "axis=5");
  CHECK_FAILS(call(Operator("Gelu").set("approximate", "fast")), invalid_argument,
              R"("none", "tanh")");
  CHECK_FAILS(call(Operator("Cast")), invalid_argument, "attribute to is missing");
  CHECK_FAILS(call(Operator("Softmax").set(2, 0)), invalid_argument, "there is no position 2");
  CHECK_FAILS(call(Operator("Softmax").set(0, 0)), invalid_argument, "position 0 is input input");
}

TEST_CASE("The builder names what is wrong with its inputs", "[operator]") {
  Graph graph;
  const Symbol s = graph.input("s", DType::float32, {1});
  const Array x = array(floats({1}));
  CHECK_FAILS(Operator("Add").input("A", s).input(s).add_to(graph), invalid_argument,
              "name all of the inputs, or none");
  CHECK_FAILS(Operator("Add").input(x).input("B", x).invoke(), invalid_argument,
              "name all of the inputs, or none");
  CHECK_FAILS(Operator("Add").input("lhs", s).add_to(graph), invalid_argument,
              R"(there is no input "lhs"; it has A, B)");
  CHECK_FAILS(Operator("Add").input("A", s).input("A", s).add_to(graph), invalid_argument,
              "input A is given twice");
  CHECK_FAILS(Operator("Add").input("A", Symbols{s, s}).add_to(graph), invalid_argument,
              "input A takes one value, but was given 2");
  CHECK_FAILS(Operator("Add")(s, s, s).add_to(graph), invalid_argument, "3 inputs");
  CHECK_FAILS(Operator("Add")(x).invoke(), invalid_argument, "input B");
  CHECK_FAILS(Operator("Neg")(x).add_to(graph), invalid_argument, "takes symbols");
  CHECK_FAILS(Operator("Neg")(s).invoke(), invalid_argument, "takes arrays");
  CHECK(graph.inputs().size() == 1);
}

TEST_CASE("An operator is described by its declaration", "[catalog]") {
  const OperatorInfo gemm = describe_operator("Gemm");
  REQUIRE(gemm.inputs.size() == 3);
  CHECK(gemm.inputs[1].like == "A");
  CHECK(gemm.inputs[2].arity == OperatorInfo::Operand::Arity::optional);
  CHECK(gemm.attributes.at(0).name == "alpha");
  CHECK(gemm.attributes.at(0).type == "a float");
  CHECK(gemm.attributes.at(0).default_value == "1");
  CHECK(gemm.engines.at(0) == Engine::simd);
  CHECK_FALSE(describe_operator("Cast").attributes.at(0).default_value);
  CHECK(describe_operator("Split").count_attribute == "num_outputs");
  CHECK_FAILS(describe_operator("conv"), invalid_argument, R"(did you mean "Conv"?)");

  const ops::Custom own = custom({.description = "Mine.", .arguments = {"left", "right"}});
  const OperatorInfo info = describe_operator(own.op_type);
  CHECK(info.is_custom);
  CHECK(info.description == "Mine.");
  CHECK(info.inputs.at(1).name == "right");
  CHECK(std::ranges::binary_search(operator_names(), own.op_type));
}

TEST_CASE("Every built-in operator is described, and takes its own defaults", "[catalog]") {
  for (const std::string& name : operator_names()) {
    CAPTURE(name);
    if (name.find('.') != std::string::npos) continue;
    const OperatorInfo info = describe_operator(name);
    CHECK_FALSE(info.description.empty());
    const ir::OpDef* const def = ir::OpRegistry::builtin().find(name);
    CHECK(info.engines.empty() == (def != nullptr && def->definition));
    for (const auto& input : info.inputs) CHECK_FALSE(input.description.empty());

    Operator builder(name);
    bool needs_more = false;
    for (const auto& attribute : info.attributes) {
      CHECK_FALSE(attribute.description.empty());
      if (attribute.default_value) builder.set(attribute.name, *attribute.default_value);
      needs_more |= !attribute.default_value;
    }
    // Attributes are read before inputs are bound.
    CHECK_FAILS(builder.input("?", Array()).invoke(), invalid_argument,
                needs_more ? "is missing" : "there is no input");
  }
}

TEST_CASE("A node can ask for an engine", "[engines]") {
  const Tensor x = random({1, 16, 12, 12});
  const Tensor w = random({16, 16, 3, 3});
  const auto convolve = [&](Engine engine, DType dtype = DType::float32) {
    Graph graph;
    const Symbol input = graph.input("x", dtype, x.shape());
    const Symbol y = Operator("Conv")(input, w.cast(dtype)).engine(engine).add_to(graph)[0];
    graph.output("y", graph.add(ops::Relu{}, y));
    return runtime().compile(graph);
  };
  const Tensor expected = y_for(convolve(Engine::any), x);
  for (const Engine engine : {Engine::simd, Engine::onednn, Engine::native}) {
    const Model model = convolve(engine);
    CHECK(actor_ops(model) == Strings{"Conv", "Relu"});
    CHECK(model.actors()[0].engine == engine);
    CHECK_THAT(y_for(model, x), Near(expected));
  }
  CHECK_FAILS(convolve(Engine::onednn, DType::float64), unsupported, "onednn");
  CHECK_FAILS(runtime().compile(graph_of(ops::Neg{}, Engine::onednn)), unsupported, "onednn");
  CHECK_FAILS(runtime().compile(graph_of(ops::Neg{}, Engine::cuda)), unsupported, "cuda");
}

TEST_CASE("A kernel's error carries its operator's definition", "[engines]") {
  Graph graph("g");
  const Symbol table = graph.input("table", DType::float32, {1, 2});
  const Symbol index = graph.input("index", DType::int64, {1});
  graph.output("y", Operator("Gather")(table, index, 1).add_to(graph, "pick")[0]);
  CHECK_THROWS_WITH(
      runtime().compile(graph).run({{"table", floats({1, 2}, {1, 2})}, {"index", integers({2})}}),
      ContainsSubstring(R"(Gather "pick")") && ContainsSubstring("index 2 is outside axis 1") &&
          ContainsSubstring(R"("table")") && ContainsSubstring("attributes: axis=1") &&
          ContainsSubstring("outputs: "));
}

TEST_CASE("The table of dtypes gives a name, a size and an accumulation size", "[dtypes]") {
  const auto row = [](DType dtype) {
    const DTypeInfo info = describe_dtype(dtype);
    return std::string(info.name) + ' ' + std::to_string(info.bits / 8) + ' ' +
           std::to_string(info.accumulation_bits / 8);
  };
  using enum DType;
  Strings rows;
  for (const DType dtype : {float32, float64, float16, uint8, int32, int8, int64, boolean, int16,
                            uint16, uint32, uint64, bfloat16}) {
    rows.push_back(row(dtype));
  }
  CHECK(rows == Strings{"float32 4 4", "float64 8 8", "float16 2 4", "uint8 1 8", "int32 4 4",
                        "int8 1 8", "int64 8 8", "bool 1 8", "int16 2 2", "uint16 2 2",
                        "uint32 4 4", "uint64 8 8", "bfloat16 2 4"});
  CHECK_FAILS(describe_dtype(undefined), invalid_argument, "is not the number of a dtype");
  CHECK_FAILS(describe_dtype(std::bit_cast<DType>(std::uint8_t{99})), invalid_argument, "99");
}

TEST_CASE("Reductions add up in the accumulation size", "[dtypes]") {
  // Added in their own widths, these would stop at 2048 and at 256, or wrap around.
  const Tensor ones = Tensor::of<float>({4096}, std::vector<float>(4096, 1));
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    CHECK(evaluate(ops::ReduceSum{}, {ones.cast(dtype)}) == floats({4096}).cast(dtype));
  }
  for (const DType dtype : {DType::int8, DType::uint8}) {
    CHECK(evaluate(ops::ReduceMean{}, {times(ones, 100).cast(dtype)}) == floats({100}).cast(dtype));
  }
}

}  // namespace troupe::test
