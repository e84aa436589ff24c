// The vector code for whole rows, against the plain definitions that float64 gets.

#include <limits>

#include "tests/support/instruction_sets.hpp"

namespace troupe::test {
namespace {

Tensor widened(const Tensor& x) { return x.dtype() == DType::float32 ? x.cast(DType::float64) : x; }

void check_in_float64(const std::any& op, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> wide;
  for (const Tensor& input : inputs) wide.push_back(widened(input));
  CHECK_THAT(evaluate(op, inputs), Near(evaluate(op, wide)));
}

void check_attention(const Shape& query, const Shape& key, const Shape& value, const Shape& mask) {
  Graph graph;
  Inputs inputs;
  const auto given = [&](const std::string& name, const Shape& shape) {
    inputs.add(name, random(shape));
    return graph.input(name, DType::float32, shape);
  };
  const Symbol keys = graph.add(ops::Transpose{{0, 1, 3, 2}}, given("key", key));
  const Symbol products = graph.add(ops::MatMul{}, given("query", query), keys);
  const Symbol scores = graph.add(ops::Add{}, products, given("mask", mask));
  graph.output("y",
               graph.add(ops::MatMul{}, graph.add(ops::Softmax{}, scores), given("value", value)));
  const Model fused = runtime().compile(graph);
  CHECK(actor_ops(fused).back() == "FusedAttention");
  CHECK_THAT(fused.run(inputs)[0],
             Near(runtime().compile(graph, {.optimize = false}).run(inputs)[0]));
}

}  // namespace

TEST_CASE("Rows of any length are normalised", "[rows]") {
  const EveryInstructionSet each;
  for (const std::int64_t length : {2, 7, 16, 33, 64, 203}) {
    CAPTURE(length);
    const Tensor x = random({5, 3, length});
    check_in_float64(ops::Softmax{}, {x});
    check_in_float64(ops::LogSoftmax{}, {x});
    check_in_float64(ops::LogSoftmax{1}, {random({2, 3, 2, length})});
    check_in_float64(ops::InstanceNormalization{}, {x, random({3}), random({3})});
    check_in_float64(ops::GroupNormalization{.num_groups = 2},
                     {random({2, 6, 9, length}), random({6}), random({6})});
    check_in_float64(ops::RMSNormalization{}, {x, random({length})});
    check_in_float64(ops::LayerNormalization{.axis = 1},
                     {x, random({3, length}), random({3, length})});
    check_in_float64(ops::LayerNormalization{.axis = 1}, {x, random({length})});
  }
}

TEST_CASE("Softmax gives nothing to minus infinity, and does not overflow", "[rows]") {
  const EveryInstructionSet each;
  constexpr float never = -std::numeric_limits<float>::infinity();
  CHECK(evaluate(ops::Softmax{}, {floats({3e38F, never, 3e38F, -3e38F})}) ==
        floats({0.5F, 0, 0.5F, 0}));
}

TEST_CASE("Sums over any axes are right, however long", "[rows]") {
  const EveryInstructionSet each;
  const Tensor x = random({3, 150, 2, 21});
  for (const Tensor& axes :
       {integers({3}), integers({1}), integers({1, 2}), integers({0, 2}), integers({1, 2, 3})})
    check_in_float64(ops::ReduceSum{}, {x, axes});
  // Adding these one by one would stop at 2 ^ 24.
  const std::vector<float> ones(20'000'000, 1);
  CHECK(evaluate(ops::ReduceSum{}, {Tensor::of<float>({std::ssize(ones)}, ones)}) == floats({2e7}));
}

TEST_CASE("Attention agrees with its definition for any number of queries and keys", "[rows]") {
  const EveryInstructionSet each;
  const auto [queries, keys] = GENERATE(std::pair{1, 1}, std::pair{1, 70}, std::pair{3, 9},
                                        std::pair{4, 33}, std::pair{61, 130});
  for (const Shape& mask : {Shape{keys}, Shape{queries, 1}, Shape{2, 1, queries, keys}})
    check_attention({2, 3, queries, 20}, {2, 1, keys, 20}, {2, 1, keys, 27}, mask);
  // The mask repeats a lone query, and a lone key.
  check_attention({2, 3, 1, 20}, {2, 1, 1, 20}, {2, 1, keys, 27}, {queries, keys});
}

}  // namespace troupe::test
