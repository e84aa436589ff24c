#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/support/loops.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Multiplies by its parameter "factor".
CustomProperties scale(const Parameters& parameters) {
  return {.forward = [factor = std::stof(parameters.at("factor"))](ForwardCall& call) {
    call.output().assign(times(call.argument(), factor));
  }};
}

/// Gives its argument, whose "weight" must be a square matrix of the same length.
CustomProperties with_weight() {
  return {
      .arguments = {"data", "weight"},
      .infer_dtypes =
          [](InferredDTypes& dtypes) {
            dtypes.arguments.set(0, DType::float32);
            dtypes.arguments.set(1, DType::float64);
            dtypes.outputs.set(0, DType::float32);
          },
      .infer_shapes =
          [](InferredShapes& shapes) {
            const Shape data = shapes.arguments[0];
            shapes.arguments.set(1, {data[0], data[0]});
            shapes.outputs.set(0, data);
          },
  };
}

/// Adds its argument to the state "total", and gives that.
CustomProperties running_total() {
  return {
      .auxiliary_states = {"total"},
      .infer_shapes =
          [](InferredShapes& shapes) {
            shapes.outputs.set(0, shapes.arguments[0]);
            shapes.states.set(0, shapes.arguments[0]);
          },
      .forward =
          [](ForwardCall& call) {
            float& total = call.state().edit<float>()[0];
            total += call.argument().item<float>();
            call.output().edit<float>()[0] = total;
          },
  };
}

/// Gives the number of calls that its object has had.
class Counter : public CustomOperator {
 public:
  void forward(ForwardCall& call) override { call.output().assign(floats({++calls_})); }

 private:
  float calls_ = 0;
};

}  // namespace

TEST_CASE("A custom operator can be a single lambda", "[custom]") {
  register_operator("test.Triple", [](const Tensor& x) { return times(x, 3); });
  CHECK(evaluate(ops::Custom{"test.Triple"}, {floats({1, 2})}) == floats({3, 6}));
  CHECK(invoke(ops::Custom{"test.Triple"}, runtime().array(floats({2}))).read() == floats({6}));

  const OperatorInfo info = describe_operator("test.Triple");
  CHECK(info.inputs.at(0).name == "data");
  CHECK(info.outputs.at(0).name == "output");
  CHECK_FAILS(graph_of(ops::Custom{"test.Triple", {{"k", "1"}}}), invalid_argument,
              "it takes no parameters");
}

TEST_CASE("Every parameter but op_type reaches the factory as text", "[custom]") {
  Parameters seen;
  register_operator("test.Echo", [&seen](const Parameters& parameters) {
    seen = parameters;
    return CustomProperties{};
  });
  Graph graph;
  Operator builder("Custom");
  builder.set("op_type", "test.Echo").set("text", " a, b ").set("size", {3});
  graph.output("y", builder.add_to(graph)[0]);
  CHECK(seen == Parameters{{"size", "(3,)"}, {"text", " a, b "}});
  CHECK(graph.nodes().at(0).attributes == seen);
  register_operator("test.Echo", CustomProperties{});
}

TEST_CASE("A custom node needs a registered type and sound properties", "[custom]") {
  Graph graph;
  CHECK_FAILS(Operator("Custom").add_to(graph), invalid_argument, "Custom needs an op_type");
  CHECK_FAILS(graph_of(ops::Custom{}), invalid_argument, "Custom needs an op_type");
  CHECK_FAILS(Operator("Custom").set("op_type", "Nobody").add_to(graph), invalid_argument,
              R"(no custom operator "Nobody" is registered)");
  CHECK_FAILS(register_operator("Relu", CustomProperties{}), invalid_argument,
              "is the name of a built-in operator");
  CHECK_FAILS(graph_of(custom({.arguments = {"a", "a"}})), invalid_argument,
              "two operands are named");
  CHECK_FAILS(graph_of(custom({.backward_dependencies = {{3}}})), invalid_argument,
              "backward depends on tensor 3");
  CHECK_FAILS(graph_of(custom({.arguments = {"a", "b"}})), invalid_argument, "input b");

  register_operator("test.Scale", scale);
  CHECK_FAILS(graph_of(ops::Custom{"test.Scale", {{"factor", "two"}}}), custom_failed, "stof");
}

TEST_CASE("Registering a name again warns, and applies only to later nodes", "[custom]") {
  const Warnings warnings;
  const ops::Custom op = custom(scale({{"factor", "2"}}));
  const Graph earlier = graph_of(op);
  const Array x = runtime().array(floats({1}));
  CHECK(invoke(op, x).read() == floats({2}));
  CHECK(warnings.take().empty());

  register_operator(op.op_type, scale({{"factor", "3"}}));
  CHECK_THAT(warnings.take().at(0), ContainsSubstring(op.op_type + "\" was registered again"));
  CHECK(y_for(runtime().compile(earlier), floats({1})) == floats({2}));
  CHECK(y_for(runtime().compile(graph_of(op)), floats({1})) == floats({3}));
  CHECK(invoke(op, x).read() == floats({3}));
}

TEST_CASE("Several threads may register and use operators at once", "[custom]") {
  std::array<Tensor, 4> results;
  {
    std::vector<std::jthread> threads;
    for (Tensor& result : results) {
      threads.emplace_back([&result] {
        Array x = runtime().array(floats({1}));
        for (int step = 0; step < 20; ++step) x = invoke(custom(scale({{"factor", "2"}})), x);
        result = x.read();
      });
    }
  }
  for (const Tensor& result : results) CHECK(result == floats({1 << 20}));
}

TEST_CASE("By default each output is zeros like the first argument", "[custom]") {
  const ops::Custom op = custom({.arguments = {"a", "b"}, .outputs = {"first", "second"}});
  const Arrays outputs =
      invoke_node(op, std::array{runtime().array(integers({1, 2})), runtime().array(floats({3}))});
  REQUIRE(outputs.size() == 2);
  CHECK(outputs[1].read() == integers({0, 0}));
}

TEST_CASE("What an operator leaves unwritten is zeros, not an earlier request's data", "[custom]") {
  const ops::Custom prefix = custom({.forward = [](ForwardCall& call) {
    const auto count = static_cast<std::size_t>(call.argument().values<float>()[0]);
    std::ranges::fill(call.output().edit<float>().first(count), 7.0F);
  }});
  constexpr std::int64_t length = 1 << 14;
  Graph graph;
  graph.output("y", graph.add(ops::ReduceSum{},
                              graph.add(prefix, graph.input("x", DType::float32, {length}))));
  const Model model = runtime().compile(graph);
  for (const float count : {float{length}, 1.0F}) {
    Tensor x = Tensor::zeros(DType::float32, {length});
    x.edit<float>()[0] = count;
    CHECK(model.run({{"x", x}})["y"].item<float>() == 7 * count);
  }
}

TEST_CASE("Inference fills in an unknown input, and may not contradict a known one", "[custom]") {
  const std::string name = custom(with_weight()).op_type;
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {3});
  CHECK(to_string(graph.type(Operator(name)(x).add_to(graph, "fc")[0])) == "float32[3]");
  CHECK(graph.inputs().at(1).name == "fc_weight");
  CHECK(to_string(graph.inputs().at(1)) == "float64[3, 3]");

  CHECK_FAILS(Operator(name)(x, Tensor::zeros(DType::float64, {3, 2})).add_to(graph),
              invalid_argument, R"("weight" has the shape [3, 2], but needs [3, 3])");
  CHECK_FAILS(Operator(name)(x, Tensor::zeros(DType::float32, {3, 3})).add_to(graph),
              invalid_argument, R"("weight" is float32, but must be float64)");
}

TEST_CASE("Inference runs again with the shapes of each request", "[custom]") {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  graph.output("y", Operator(custom(with_weight()).op_type)(x).add_to(graph)[0]);
  const Model model = runtime().compile(graph);
  const Tensor weight = Tensor::zeros(DType::float64, {2, 2});
  CHECK(model.run({{"x", floats({1, 2})}, {"weight", weight}})["y"] == floats({0, 0}));
  CHECK_FAILS(model.run({{"x", floats({1})}, {"weight", weight}}), invalid_argument,
              "but needs [1, 1]");
}

TEST_CASE("An output's shape may depend on the data", "[custom]") {
  const ops::Custom repeat = custom({
      .infer_shapes = [](InferredShapes& shapes) { shapes.outputs.set(0, {dynamic}); },
      .forward =
          [](ForwardCall& call) {
            const auto count = static_cast<std::int64_t>(call.argument().item<float>());
            if (count >= 0) call.output().allocate({count});
            std::ranges::fill(call.output().edit<float>(), 1.F);
          },
  });
  const Model model = runtime().compile(graph_of(repeat));
  CHECK(y_for(model, floats({3})) == floats({1, 1, 1}));
  CHECK(invoke(repeat, runtime().array(floats({2}))).shape() == Shape{2});
  CHECK_FAILS(y_for(model, floats({-1})), custom_failed, "allocate or assign must settle");
}

TEST_CASE("Forward is asked to write the outputs that are read, and never in place", "[custom]") {
  std::vector<WriteRequest> requests;
  bool shares_memory = true;
  bool is_training = true;
  const ops::Custom op = custom({
      .outputs = {"read", "unread"},
      .forward =
          [&](ForwardCall& call) {
            requests = {call.output(0).request(), call.output(1).request()};
            shares_memory = call.output(0).address() == call.argument().address();
            is_training = call.is_training();
          },
  });
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {64});
  graph.output("y", graph.add(op, graph.add(ops::Neg{}, x)));
  y_for(runtime().compile(graph), random({64}));
  CHECK(requests == std::vector{WriteRequest::write, WriteRequest::null});
  CHECK_FALSE(shares_memory);
  CHECK_FALSE(is_training);
}

TEST_CASE("An output that is also an argument is written in place", "[custom]") {
  WriteRequest request = WriteRequest::null;
  const ops::Custom op = custom({.forward = [&](ForwardCall& call) {
    request = call.output().request();
    call.output().assign(times(call.argument(), 2));
  }});
  const Array x = runtime().array(floats({1}));
  const Tensor before = x.read();
  Operator(op.op_type)(x).invoke(x);
  CHECK(x.read() == floats({2}));
  CHECK(request == WriteRequest::inplace);
  CHECK(before == floats({1}));
}

TEST_CASE("An auxiliary state keeps its value between requests", "[custom]") {
  const std::string name = custom(running_total()).op_type;
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  graph.output("y", Operator(name)(x).add_to(graph, "sum")[0]);

  const Model model = runtime().compile(graph);
  std::vector<Pending> requests;
  for (int request = 0; request < 50; ++request)
    requests.push_back(model.submit({{"x", floats({2})}}));
  float expected = 0;
  for (const Pending& request : requests) CHECK(request.wait()["y"] == floats({expected += 2}));
  CHECK(model.states()["sum_total"] == floats({100}));
  CHECK(y_for(runtime().compile(graph), floats({1})) == floats({1}));

  graph.output("z", Operator(name)(x, x).add_to(graph)[0]);
  CHECK_FAILS(runtime().compile(graph), invalid_argument, R"(state "total" must be a constant)");
}

TEST_CASE("An imperative call changes the array of a state", "[custom]") {
  const ops::Custom op = custom(running_total());
  const Array total = runtime().array(floats({10}));
  for (int call = 0; call < 3; ++call) invoke(op, runtime().array(floats({1})), total);
  CHECK(total.read() == floats({13}));
}

TEST_CASE("A node has one object, and each imperative call a fresh one", "[custom]") {
  const Journal created;
  const ops::Custom op =
      custom({.create = [created](Device device, const std::vector<Type>& types) {
        created.add(to_string(device) + ' ' + to_string(types.at(0)));
        return std::make_unique<Counter>();
      }});
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  graph.output("y", graph.add(ops::Add{}, graph.add(op, x), graph.add(op, x)));
  const Model model = runtime().compile(graph);
  CHECK(y_for(model, floats({0})) == floats({2}));
  CHECK(y_for(model, floats({0})) == floats({4}));
  CHECK(created.take() == Strings{"cpu float32[1]", "cpu float32[1]"});

  const Array array = runtime().array(floats({0}));
  CHECK(invoke(op, invoke(op, array)).read() == floats({1}));
  CHECK(created.take().size() == 2);
}

TEST_CASE("Custom operators run in loops, and those with state in order", "[custom]") {
  const ops::Custom doubled = custom(scale({{"factor", "2"}}));
  const ops::Custom count = custom(
      {.create = [](Device, const std::vector<Type>&) { return std::make_unique<Counter>(); }});
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {dynamic});
  const LoopValues loop = graph.foreach ({x}, {}, [&](const Symbols& slice, const Symbols&) {
    return LoopValues{{graph.add(doubled, slice[0]), graph.add(count, slice[0])}};
  });
  graph.output("y", loop.outputs[0]);
  graph.output("calls", loop.outputs[1]);
  const Outputs outputs =
      runtime().compile(graph, {.loop_window = 4}).run({{"x", floats({5, 6, 7, 8, 9})}});
  CHECK(outputs["y"] == floats({5, 1}, {10, 12, 14, 16, 18}));
  CHECK(outputs["calls"] == floats({5, 1}, {1, 2, 3, 4, 5}));
}

TEST_CASE("A custom operator with effects runs even if nothing reads it", "[custom]") {
  const Journal calls;
  const auto noting = [&](const std::string& line, bool has_effects) {
    return custom({.forward = [=](ForwardCall&) { calls.add(line); }, .has_effects = has_effects});
  };
  Graph graph = graph_of(ops::Neg{});
  const Symbol constant = graph.constant(floats({1}));
  for (const char* const line : {"first", "second"}) graph.add(noting(line, true), constant);
  graph.add(noting("unread", false), constant);
  const Model model = runtime().compile(graph);
  CHECK(calls.take().empty());
  y_for(model, floats({1}));
  CHECK(calls.take() == Strings{"first", "second"});
}

TEST_CASE("A node of a custom ONNX domain runs the operator of that name", "[custom]") {
  const Scratch scratch;
  const auto model_with = [&](const std::string& node) {
    return scratch.write("m.onnx",
                         onnx_model("g (float[2] x) => (float[2] y) { y = " + node + "(x) }"));
  };
  register_operator("example.Times", scale);
  CHECK(y_for(runtime().load(model_with("example.Times<factor = 2.5>")), floats({2, 4})) ==
        floats({5, 10}));
  CHECK_FAILS(runtime().load(model_with("example.Unknown")), unsupported, "example.Unknown");
}

TEST_CASE("A custom operator that breaks its contract fails that request alone", "[custom]") {
  const std::vector<std::pair<std::string, std::function<void(ForwardCall&)>>> faults{
      {"no such file", [](ForwardCall&) { throw std::runtime_error("no such file"); }},
      {"an exception of unknown type", [](ForwardCall&) { throw 7; }},
      {R"(it gives float32[2] for "output", which must be float32[1])",
       [](ForwardCall& call) { call.output().assign(floats({1, 2})); }},
      {"it gives int64[1]", [](ForwardCall& call) { call.output().assign(integers({1})); }},
      {"it asks for output 1", [](ForwardCall& call) { call.output(1); }},
      {"it dropped the event from finish_later", [](ForwardCall& call) { call.finish_later(); }},
      {"too late", [](ForwardCall& call) { call.finish_later().finish("too late"); }},
      {"finish_later twice",
       [](ForwardCall& call) {
         const Event first = call.finish_later();
         call.finish_later();
       }},
  };
  const Model model = runtime().compile(graph_of(custom({.forward = [&](ForwardCall& call) {
    const auto fault = static_cast<std::size_t>(call.argument().item<float>());
    if (fault < faults.size()) return faults[fault].second(call);
    call.output().assign(call.argument());
  }})));

  std::vector<Pending> requests;
  for (std::size_t request = 0; request < 100; ++request)
    requests.push_back(model.submit({{"x", floats({static_cast<float>(request % 10)})}}));
  for (std::size_t request = 0; request < 100; ++request) {
    if (const std::size_t fault = request % 10; fault < faults.size()) {
      CHECK_FAILS(requests[request].wait(), custom_failed, faults[fault].first);
    } else {
      CHECK(requests[request].wait()["y"] == floats({static_cast<float>(fault)}));
    }
  }
}

}  // namespace troupe::test
