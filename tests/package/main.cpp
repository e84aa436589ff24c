#include <iostream>
#include <troupe/troupe.hpp>

int main() try {
  using troupe::Tensor;
  namespace ops = troupe::ops;

  troupe::Graph graph;
  const auto x = graph.input("x", troupe::DType::float32, {troupe::dynamic, 2});
  const auto weights = graph.constant(Tensor::of<float>({2, 2}, {1, -1, 2, -2}));
  graph.output("y", graph.add(ops::Relu{}, graph.add(ops::MatMul{}, x, weights)));

  const troupe::Runtime runtime;
  const troupe::Model model = runtime.compile(graph);
  const troupe::Outputs outputs = model.run({{"x", Tensor::of<float>({1, 2}, {3, 4})}});
  std::cout << to_string(outputs["y"]) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
