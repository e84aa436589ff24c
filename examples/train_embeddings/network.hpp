#pragma once

#include "examples/common/layers.hpp"

namespace examples {

inline constexpr std::int64_t ids_per_example = 8;

/// From the "ids" of each example to its "logits", and to the "loss" for "clicks" of 0 or 1.
inline troupe::Graph click_network(std::int64_t rows) {
  using troupe::DType, troupe::dynamic, troupe::Symbol;
  namespace ops = troupe::ops;
  constexpr std::int64_t width = 16;
  troupe::Graph graph("clicks");
  Layers layers(graph);
  // With a sparse gradient, a step touches only the rows that it has looked up.
  Symbol x = graph.add(ops::Embedding{.sparse_grad = true},
                       graph.input("ids", DType::int64, {dynamic, ids_per_example}),
                       layers.weight("table", {rows, width}, 0.01F));
  x = layers.linear("hidden", graph.add(ops::Flatten{}, x), ids_per_example * width, 32);
  const Symbol logits = layers.linear("head", graph.add(ops::Relu{}, x), 32, 1);
  graph.output("loss", troupe::losses::binary_cross_entropy(
                           graph, logits, graph.input("clicks", DType::float32, {dynamic, 1})));
  graph.output("logits", logits);
  return graph;
}

}  // namespace examples
