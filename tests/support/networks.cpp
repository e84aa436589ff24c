#include "tests/support/networks.hpp"

#include <cmath>
#include <limits>

namespace troupe::test {
namespace {

constexpr std::int64_t vocabulary = 50;

/// Random, and scaled so that a sum of `terms` products stays near 1.
Symbol weights(Graph& graph, const Shape& shape, std::int64_t terms = 1) {
  Tensor values = random(shape);
  for (float& value : values.edit<float>()) value *= 2 / std::sqrt(static_cast<float>(terms));
  return graph.constant(values);
}

}  // namespace

Graph convolutional_network() {
  Graph graph("convolutional");
  const auto conv = [&](Symbol x, const Shape& filters, std::int64_t stride, std::int64_t group) {
    const std::int64_t pad = filters[2] / 2;
    return graph.add(ops::Conv{{.strides = {stride, stride}, .pads = {pad, pad, pad, pad}}, group},
                     x, weights(graph, filters, filters.slice(1).element_count()),
                     weights(graph, {filters[0]}));
  };
  const auto relu = [&](Symbol x) { return graph.add(ops::Relu{}, x); };

  Symbol x = graph.input("images", DType::float32, {dynamic, 3, dynamic, dynamic});
  x = graph.add(ops::MaxPool{{.kernel_shape = {3, 3}, .strides = {2, 2}, .pads = {1, 1, 1, 1}}},
                relu(conv(x, {16, 3, 7, 7}, 2, 1)));
  const Symbol long_way = conv(relu(conv(x, {8, 16, 1, 1}, 1, 1)), {32, 8, 3, 3}, 2, 1);
  x = relu(graph.add(ops::Add{}, long_way, conv(x, {32, 16, 1, 1}, 2, 1)));
  x = graph.add(ops::Clip{}, conv(x, {32, 1, 3, 3}, 1, 32), graph.constant(Tensor::scalar(0.0F)),
                graph.constant(Tensor::scalar(6.0F)));
  x = graph.add(ops::Flatten{}, graph.add(ops::GlobalAveragePool{}, x));
  graph.output("scores", graph.add(ops::Gemm{.trans_b = true}, x, weights(graph, {10, 32}, 32),
                                   weights(graph, {10})));
  return graph;
}

Graph encoder_network() {
  constexpr std::int64_t width = 32;
  Graph graph("encoder");
  const auto list = [&](std::initializer_list<std::int64_t> of) {
    return graph.constant(integers(of));
  };
  const auto real = [&](float value) { return graph.constant(Tensor::scalar(value)); };
  const auto linear = [&](Symbol x, std::int64_t from, std::int64_t to) {
    return graph.add(ops::Add{}, graph.add(ops::MatMul{}, x, weights(graph, {from, to}, from)),
                     weights(graph, {to}));
  };
  const auto add_and_normalise = [&](Symbol a, Symbol b) {
    return graph.add(ops::LayerNormalization{}, graph.add(ops::Add{}, a, b),
                     weights(graph, {width}), weights(graph, {width}));
  };

  const Symbol ids = graph.input("ids", DType::int64, {dynamic, dynamic});
  const Symbol keep = graph.input("keep", DType::boolean, {dynamic, dynamic});
  const Symbol dims = graph.add(ops::Shape{}, ids);
  const Symbol places = graph.add(ops::Slice{}, weights(graph, {200, width}), list({0}),
                                  graph.add(ops::Gather{}, dims, list({1})));
  Symbol x =
      add_and_normalise(graph.add(ops::Gather{}, weights(graph, {vocabulary, width}), ids), places);

  const auto heads = [&](std::vector<std::int64_t> order) {
    const Symbol shape = graph.add(ops::Concat{}, dims, list({2, width / 2}));
    return graph.add(ops::Transpose{std::move(order)},
                     graph.add(ops::Reshape{}, linear(x, width, width), shape));
  };
  const Symbol mask = graph.add(ops::Where{}, graph.add(ops::Unsqueeze{}, keep, list({1, 2})),
                                real(0), real(std::numeric_limits<float>::lowest()));
  Symbol scores = graph.add(ops::MatMul{}, heads({0, 2, 1, 3}), heads({0, 2, 3, 1}));
  scores = graph.add(ops::Add{}, graph.add(ops::Mul{}, scores, real(0.25)), mask);
  Symbol mixed = graph.add(ops::MatMul{}, graph.add(ops::Softmax{}, scores), heads({0, 2, 1, 3}));
  mixed =
      graph.add(ops::Reshape{}, graph.add(ops::Transpose{{0, 2, 1, 3}}, mixed), list({0, 0, -1}));
  x = add_and_normalise(linear(mixed, width, width), x);
  const Symbol wide = graph.add(ops::Gelu{}, linear(x, width, 4 * width));
  graph.output("states", add_and_normalise(linear(wide, 4 * width, width), x));
  return graph;
}

Inputs sentences(std::int64_t batch, std::int64_t length) {
  Tensor ids = Tensor::zeros(DType::int64, {batch, length});
  Tensor keep = Tensor::zeros(DType::boolean, {batch, length});
  for (std::int64_t at = 0; at < ids.size(); ++at) {
    ids.edit<std::int64_t>()[at] = (7 * at + length) % vocabulary;
    keep.edit<bool>()[at] = at < ids.size() - length / 3;
  }
  return {{"ids", ids}, {"keep", keep}};
}

}  // namespace troupe::test
