#include "tests/support/gpus.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

TEST_CASE("A callback tells requests apart by an object, and can steer their loops", "[loops]") {
  using Script = std::shared_ptr<std::vector<float>>;
  Graph graph;
  const Symbol script = graph.input("script", {.kind = Value::Kind::object});
  const auto next_line = [](const std::vector<Value>& inputs) {
    std::vector<float>& lines = *std::any_cast<Script>(inputs[0].object());
    const float line = lines.back();
    lines.pop_back();
    return std::vector{floats({line}), Tensor::scalar(!lines.empty())};
  };
  const auto body = [&](const Symbols& states) {
    const Symbols line =
        graph.callback(next_line, {script}, {{DType::float32, Shape{1}}, {DType::boolean}});
    return LoopValues{.states = {states[0] * 10 + line[0], line[1]}};
  };
  const Symbols first{graph.constant(floats({0})), graph.constant(Tensor::scalar(true))};
  graph.output("digits", graph
                             .while_loop(first, [](const Symbols& states) { return states[1]; },
                                         body, {.max_iterations = 9})
                             .states[0]);

  const AnyGpu gpu(1);
  for (const Model& model : {runtime().compile(graph), gpu.compile(graph)}) {
    const auto start = [&](const std::vector<float>& lines) {
      return model.submit(
          {{"script", Value::object_of(std::make_shared<std::vector<float>>(lines))}});
    };
    const Pending one = start({3, 2, 1});
    const Pending other = start({5, 4});
    CHECK(one.wait()["digits"] == floats({123}));
    CHECK(other.wait()["digits"] == floats({45}));
  }
}

TEST_CASE("A callback that returns other than it declared fails its request", "[loops]") {
  const auto run_returning = [](const std::vector<Tensor>& results, const Type& declared) {
    Graph graph;
    graph.output("y", graph.callback([=](const std::vector<Value>& /*inputs*/) { return results; },
                                     {}, {declared}, "mine")[0]);
    return runtime().compile(graph).run({});
  };
  const Type pair{DType::float32, Shape{2}};
  CHECK(run_returning({floats({1, 2})}, pair)["y"] == floats({1, 2}));
  CHECK_FAILS(run_returning({}, pair), custom_failed, "returned 0 tensors");
  CHECK_FAILS(run_returning({floats({1})}, pair), custom_failed,
              "is float32[1], but must be float32[2]");
  CHECK_FAILS(run_returning({Tensor()}, pair), custom_failed, "its result 0");
  CHECK_FAILS(run_returning({}, {}), invalid_argument, "known dtype");
}

}  // namespace troupe::test
