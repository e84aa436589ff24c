// Custom operators, imperative calls and watching, on a GPU.

#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/gpus.hpp"
#include "tests/support/programming.hpp"

namespace troupe::test {
namespace {

/// y = Abs(op(Neg(x))), for four floats.
Graph between_kernels(const ops::Custom& op) {
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {4});
  const Symbol negated = Operator("Neg")(x).add_to(graph, "before")[0];
  graph.output("y", Operator("Abs")(graph.add(op, negated)).add_to(graph, "after")[0]);
  return graph;
}

/// Enqueues a simulated kernel that doubles four floats.
void launch_doubling(ForwardCall& call) {
  const auto* const from = static_cast<const float*>(call.argument().address());
  auto* const to = static_cast<float*>(call.output().address());
  enqueue_on(call.stream(), {from, to}, [=] {
    for (int i = 0; i < 4; ++i) to[i] = 2 * from[i];
  });
}

}  // namespace

TEST_CASE("A custom operator's stream is ordered among the other kernels", "[devices][custom]") {
  const Simulated gpu(GENERATE(1U, 2U, 3U));
  const ops::Custom op =
      custom({.forward = launch_doubling, .blocks = GENERATE(false, true), .runs_on_cuda = true});
  const Model model = gpu.runtime.compile(between_kernels(op), {.device = cuda});
  for (float x = 1; const Tensor& input : std::vector(6, floats({1, 2, 3, 4}))) {
    CHECK(y_for(model, times(input, x)) == times(input, 2 * x));
    ++x;
  }
  CHECK(invoke(op, gpu.runtime.array(floats({1, 2, 3, 4}), cuda)).read() == floats({2, 4, 6, 8}));
}

TEST_CASE("A custom operator for the CPU gets its tensors there", "[devices][custom]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const ops::Custom op = custom({.forward = [](ForwardCall& call) {
    call.output().assign(times(call.argument(), call.stream() == nullptr ? 3 : 0));
  }});
  const Model model = gpu.compile(between_kernels(op));
  for (int request = 0; request < 5; ++request)
    CHECK(y_for(model, floats({1, 2, 3, 4})) == floats({3, 6, 9, 12}));
  const Array tripled = invoke(op, gpu.runtime().array(floats({1}), cuda));
  CHECK(tripled.device() == cuda);
  CHECK(tripled.read() == floats({3}));
}

TEST_CASE("Imperative calls run on the device of their arrays", "[devices][arrays]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Array on_cpu = gpu.runtime().array(floats({1, 2}));
  const Array x = on_cpu.copy_to(cuda);
  const Array square = x * x;
  x += square;
  CHECK(square.device() == cuda);
  CHECK((x.copy_to(Device()) + on_cpu).read() == floats({3, 8}));
  CHECK_FAILS(x + on_cpu, invalid_argument, "copy_to moves an array");

  const LoopArrays loop = foreach ({x}, {}, [](const Arrays& slice, const Arrays&) {
    return LoopArrays{{slice[0] + slice[0]}};
  });
  CHECK(loop.outputs[0].read() == floats({2, 1}, {4, 12}));
}

TEST_CASE("Monitors and traces see every run of a node on a GPU", "[devices][monitors]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Model model = gpu.compile(graph_of(ops::Neg{}));
  for (int request = 0; request < 5; ++request) y_for(model, floats({1}));

  const auto trace = std::make_shared<Trace>();
  const ObserverHandle handle = gpu.runtime().attach(trace);
  y_for(model, floats({1}));
  gpu.runtime().detach(handle);
  const Scratch scratch;
  trace->write(scratch / "trace.json");
  CHECK_THAT(scratch.read("trace.json"), Catch::Matchers::ContainsSubstring("cuda:0 stream"));

  const Journal values;
  model.monitor([values](const Monitored& seen) { values.add(to_string(seen.tensor)); });
  for (int request = 0; request < 5; ++request) y_for(model, floats({2}));
  CHECK(values.take() == Strings(5, "float32[1] {-2}"));
}

}  // namespace troupe::test
