#pragma once

#include "examples/common/layers.hpp"

namespace examples {

/// From "images" and their "labels" to the "loss" and the "scores" of the ten classes.
inline troupe::Graph fashion_network() {
  using troupe::DType, troupe::dynamic, troupe::Symbol;
  namespace ops = troupe::ops;
  troupe::Graph graph("fashion");
  Layers layers(graph);
  const auto pooled = [&](Symbol features) {
    return graph.add(ops::MaxPool{{.kernel_shape = {2, 2}, .strides = {2, 2}}},
                     graph.add(ops::Relu{}, features));
  };
  Symbol x = graph.input("images", DType::float32, {dynamic, 1, 28, 28});
  x = pooled(layers.convolution("conv1", x, 1, 32));
  x = pooled(layers.convolution("conv2", x, 32, 64));
  x = graph.add(ops::Relu{}, layers.linear("hidden", graph.add(ops::Flatten{}, x), 3136, 128));
  x = graph.add(ops::Dropout{}, x, graph.constant(troupe::Tensor::scalar(0.25F)));
  const Symbol scores = layers.linear("head", x, 128, 10);
  graph.output("loss", troupe::losses::cross_entropy(
                           graph, scores, graph.input("labels", DType::int64, {dynamic})));
  graph.output("scores", scores);
  return graph;
}

}  // namespace examples
