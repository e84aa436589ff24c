#include "tests/training/models.hpp"
#include "tests/support/sources.hpp"

#include <numeric>
#include <random>

namespace troupe::test {
namespace {

Tensor seeded_noise(const Shape& shape, std::int64_t seed) {
  std::mt19937 generator(seed);
  Tensor tensor = Tensor::uninitialized(DType::float32, shape);
  for (float& value : tensor.edit<float>())
    value = static_cast<float>(generator() % 1001) / 1000 - 0.5F;
  return tensor;
}

}  // namespace

Graph classifier(const Layers& layers) {
  Graph graph("classifier");
  auto weight = [&, seed = 0](const std::string& name, const Shape& shape) mutable {
    return graph.constant(seeded_noise(shape, ++seed), name);
  };
  Symbol x = graph.input("x", DType::float32, {dynamic, 1, 4, 4});
  const Symbol filters = weight("conv.weight", {4, 1, 3, 3});
  x = graph.add(ops::Conv{{.pads = {1, 1, 1, 1}}}, x, filters, weight("conv.bias", {4}));
  if (layers.batch_norm) {
    const auto filled = [&](const std::string& name, float value) {
      return graph.constant(floats({value, value, value, value}), name);
    };
    x = graph.add_node(ops::BatchNormalization{},
                       {x, filled("norm.scale", 1), filled("norm.bias", 0), filled("norm.mean", 0),
                        filled("norm.variance", 1)})[0];
  }
  x = graph.add(ops::Flatten{},
                graph.add(ops::MaxPool{{{2, 2}, {2, 2}}}, graph.add(ops::Relu{}, x)));
  if (layers.table) {
    const Symbol ids = graph.input("ids", DType::int64, {dynamic});
    x = graph.add(ops::Add{}, x, graph.add(ops::Embedding{true}, ids, weight("table", {50, 16})));
  }
  if (layers.dropout) x = graph.add(ops::Dropout{}, x, graph.constant(Tensor::scalar(0.25F)));
  const Symbol head = weight("head.weight", {16, 2});
  const Symbol scores = graph.add(ops::Gemm{}, x, head, weight("head.bias", {2}));
  graph.output(
      "loss", losses::cross_entropy(graph, scores, graph.input("labels", DType::int64, {dynamic})));
  graph.output("scores", scores);
  return graph;
}

Inputs batch_numbered(std::int64_t number, const Layers& layers, std::int64_t rows) {
  Tensor x = seeded_noise({rows, 1, 4, 4}, 100 + number);
  Tensor labels = Tensor::zeros(DType::int64, {rows});
  Tensor ids = labels;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t half = labels.edit<std::int64_t>()[row] = (row + number) % 3 % 2;
    for (float& pixel : x.edit<float>().subspan(16 * row + 8 * half, 8)) pixel += 1;
    ids.edit<std::int64_t>()[row] = (row * row + 7 * number) % 40;
  }
  Inputs batch{{"x", x}, {"labels", labels}};
  if (layers.table) batch.add("ids", ids);
  return batch;
}

std::vector<float> train_until(const Trainer& trainer, std::int64_t count, const Layers& layers) {
  std::vector<float> found;
  while (trainer.steps() < count) {
    found.push_back(trainer.step(batch_numbered(trainer.steps(), layers))["loss"].item<float>());
  }
  return found;
}

void check_same_weights(const NamedValues& actual, const NamedValues& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, value] : expected) {
    CAPTURE(name);
    CHECK_THAT(actual[name], Near(value.tensor(), tolerance));
  }
}

std::filesystem::path stored_file(const std::string& name) {
  return source_file("tests/training/stored") / name;
}

}  // namespace troupe::test
