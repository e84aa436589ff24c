// The CUDA kernels against the CPU's. These need a GPU, or the stand-in for one.

#include "tests/cuda/cases.hpp"
#include "tests/decoders/support.hpp"
#include "tests/support/gpus.hpp"

namespace troupe::test {
namespace {

void check_cases(const std::vector<KernelCase>& cases, double tolerance) {
  for (const auto& [op, inputs, outputs] : cases) {
    const OneNode node(op, inputs, outputs);
    CAPTURE(node.graph.nodes().back().op, inputs);
    check_like_cpu(runtime().compile(node.graph, {.device = cuda, .optimize = false}),
                   {node.inputs}, tolerance);
  }
}

}  // namespace

TEST_CASE("Every CUDA kernel agrees with the CPU in float32", "[cuda][quick]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  check_cases(kernel_cases(DType::float32), 1e-4);
}

TEST_CASE("Every CUDA kernel agrees with the CPU in the other dtypes", "[cuda]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  check_cases(integer_cases(), 0);
  check_cases(kernel_cases(DType::float64), 1e-9);
  // The CPU rounds only its outputs. These allow for a few roundings on the way.
  check_cases(kernel_cases(DType::float16), 0x1p-8);
  check_cases(kernel_cases(DType::bfloat16), 0x1p-5);
}

TEST_CASE("Fused CUDA kernels agree with the CPU in every precision", "[cuda]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  for (const auto& [graph, inputs] : fused_cases()) {
    CAPTURE(graph.nodes().back().op);
    check_like_cpu(runtime().compile(graph, {.device = cuda}), {inputs});
    const Tensor expected = runtime().compile(graph).run(inputs)[0];
    for (const Precision precision : {Precision::tf32, Precision::f16, Precision::bf16}) {
      CHECK(cosine_similarity(runtime().compile(graph, {cuda, precision}).run(inputs)[0],
                              expected) >= 0.99);
    }
  }
}

TEST_CASE("float32 on a GPU keeps the digits that tf32 would drop", "[cuda]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const auto filled = [](const Shape& shape, float value) {
    return Tensor::of<float>(shape, std::vector(shape.element_count(), value));
  };
  constexpr float fine = 1 + 0x1p-12F;
  const auto on_gpu = [](const OneNode& node) {
    return runtime().compile(node.graph, {.device = cuda}).run(node.inputs)[0];
  };
  CHECK_THAT(on_gpu({ops::MatMul{}, {filled({128, 64}, fine), filled({64, 128}, 1)}}),
             Near(filled({128, 128}, 64 * fine)));
  CHECK_THAT(on_gpu({ops::Conv{}, {filled({4, 64, 16, 16}, fine), filled({64, 64, 1, 1}, 1)}}),
             Near(filled({4, 64, 16, 16}, 64 * fine)));
}

TEST_CASE("In 16 bits, a query that may see no key still gives the zeros that the model asks for",
          "[cuda][quick]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const DType dtype = GENERATE(DType::float32, DType::float16);
  Graph graph;
  const Symbol x = graph.input("x", dtype, {1, 1, 16, 8});
  const Symbol scores = graph.add(ops::MatMul{}, x, graph.add(ops::Transpose{{0, 1, 3, 2}}, x));
  const Symbol shares = graph.add(ops::Softmax{}, scores + graph.input("mask", dtype, {16, 16}));
  const Symbol zero = graph.constant(Tensor::zeros(dtype, {}));
  graph.output(
      "y", graph.add(ops::MatMul{},
                     graph.add(ops::Where{}, graph.add(ops::IsNaN{}, shares), zero, shares), x));
  Tensor mask = random({16, 16});
  std::ranges::fill(mask.edit<float>().first(16), -std::numeric_limits<float>::infinity());
  const Inputs inputs{{"x", random({1, 1, 16, 8}).cast(dtype)}, {"mask", mask.cast(dtype)}};
  const Model model = runtime().compile(graph, {cuda, Precision::f16});
  CHECK(std::ranges::count(all_ops(model.actors()), "FusedAttention") == 1);
  check_like_cpu(model, {inputs}, 0x1p-8);
}

TEST_CASE("Each CUDA kernel that can fail says why", "[cuda][quick]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const auto run = [](const std::any& op, const std::vector<Tensor>& inputs) {
    const OneNode node(op, inputs);
    runtime().compile(node.graph, {.device = cuda}).run(node.inputs);
  };
  const Tensor table = random({2, 3});
  const Tensor far = Tensor::of<std::int64_t>({1, 2}, {0, 3});
  const std::string outside = "index 3 is outside axis 1, which accepts -3 to 2";
  CHECK_FAILS(run(ops::Gather{1}, {table, far}), invalid_argument, outside);
  CHECK_FAILS(run(ops::GatherElements{1}, {table, far}), invalid_argument, outside);
  CHECK_FAILS(run(ops::GatherND{}, {table, far}), invalid_argument, outside);
  CHECK_FAILS(run(ops::ScatterND{}, {table, far, floats({1})}), invalid_argument, outside);
  CHECK_FAILS(run(ops::Div{}, {far, far}), invalid_argument, "integer division by zero");
}

}  // namespace troupe::test
