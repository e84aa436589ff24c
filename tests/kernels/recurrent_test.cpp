#include <cmath>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Direction = ops::Recurrence::Direction;

Tensor lengths(std::initializer_list<std::int64_t> values) {
  return integers(values).cast(DType::int32);
}

}  // namespace

TEST_CASE("Each direction of a recurrent layer stops at its item's length", "[kernels]") {
  // With these weights, the state is the sum of the inputs so far.
  const ops::RNN sums{{.direction = Direction::bidirectional, .activations = {"Relu", "Relu"}}};
  const Tensor ones = floats({2, 1, 1}, {1, 1});
  const Tensor x = floats({3, 2, 1}, {1, 10, 2, 20, 4, 40});
  CHECK(evaluate(sums, {x, ones, ones, {}, lengths({3, 2})}) ==
        floats({3, 2, 2, 1}, {1, 10, 7, 30, 3, 30, 6, 20, 7, 0, 4, 0}));
  CHECK_FAILS(evaluate(sums, {x, ones, ones, {}, lengths({4, 2})}), invalid_argument,
              "a length is 4, but must be from 0 to 3");
}

TEST_CASE("An LSTM clips its gates, and may couple the forget gate to the input", "[kernels]") {
  const Tensor y =
      evaluate(ops::LSTM{{.clip = 1}, /*input_forget=*/true}, {floats({1, 1, 1}, {1}),
                                                               floats({1, 4, 1}, {9, 0, -9, 0.5}),
                                                               floats({1, 4, 1}, {0, 0, 0, 0}),
                                                               {},
                                                               {},
                                                               {},
                                                               floats({1, 1, 1}, {2})});
  const float input = 1 / (1 + std::exp(-1.0F));
  const float cell = (1 - input) * 2 + input * std::tanh(0.5F);
  CHECK_THAT(y, Near(floats({1, 1, 1, 1}, {0.5F * std::tanh(cell)})));
}

TEST_CASE("Recurrent layers give with packed weights what they give in float64", "[kernels]") {
  const ops::Recurrence both{.direction = Direction::bidirectional};
  const auto [op, gates] = GENERATE_COPY(table<std::any, std::int64_t>(
      {{ops::RNN{both}, 1}, {ops::GRU{both}, 3}, {ops::GRU{both, true}, 3}, {ops::LSTM{both}, 4}}));
  constexpr std::int64_t hidden = 72;
  const auto small = [](const Shape& shape) {
    return evaluate(ops::Mul{}, {random(shape), floats({0.1F})});
  };
  const std::vector weights{small({2, gates * hidden, 65}), small({2, gates * hidden, hidden}),
                            random({2, 2 * gates * hidden})};
  Graph graph;
  Symbols inputs{graph.input("x", DType::float32, {dynamic, dynamic, 65})};
  for (const Tensor& weight : weights) inputs.push_back(graph.constant(weight));
  graph.output("y", graph.add_node(op, inputs).front());
  const Model model = runtime().compile(graph);

  for (const Tensor& x : {random({5, 3, 65}), random({1, 1, 65}), random({0, 2, 65})}) {
    std::vector wide{x.cast(DType::float64)};
    for (const Tensor& weight : weights) wide.push_back(weight.cast(DType::float64));
    CHECK_THAT(model.run({{"x", x}})["y"], Near(evaluate(op, wide)));
  }
}

}  // namespace troupe::test
