#include "examples/common/resnet.hpp"

#include <fmt/format.h>

#include "examples/common/hub.hpp"
#include "examples/common/json_file.hpp"
#include "examples/common/vision.hpp"

namespace examples {
namespace {

using troupe::Operator;
namespace ops = troupe::ops;

class Classifier : VisionWriter {
 public:
  explicit Classifier(Weights weights) : VisionWriter("ResNet", std::move(weights)) {}

  troupe::Graph build(const nlohmann::json& config, std::int64_t top) && {
    Symbol x = prepared(middle_of(picture_input()), list({224, 224}));
    x = pooled(layer("resnet.embedder.embedder", x, 2));

    const bool has_bottlenecks = config.at("layer_type") == "bottleneck";
    for (int stage = 0; const int depth : config.at("depths")) {
      for (int index = 0; index < depth; ++index) {
        x = block(fmt::format("resnet.encoder.stages.{}.layers.{}", stage, index), x,
                  stage > 0 && index == 0 ? 2 : 1, has_bottlenecks);
      }
      ++stage;
    }

    x = graph_.add(ops::Flatten{}, graph_.add(ops::GlobalAveragePool{}, x));
    x = Operator("Gemm")(x, stored("classifier.1.weight"), stored("classifier.1.bias"))
            .set("transB", true)
            .add_to(graph_, "classifier")[0];
    const troupe::Symbols best =
        Operator("TopK")(graph_.add(ops::Softmax{}, x), list({top})).outputs(2).add_to(graph_);
    graph_.output("chances", best[0]);
    graph_.output("labels", best[1]);
    return std::move(graph_);
  }

 private:
  /// A square with seven eighths of the shorter side, as the network saw them in training.
  Symbol middle_of(Symbol pixels) {
    const Symbol size = graph_.add(ops::Shape{.end = 2}, pixels);
    const Symbol shorter = graph_.add(ops::ReduceMin{}, size);
    const Symbol side = shorter - shorter / 8;
    const Symbol corner = (size - side) / 2;
    return graph_.add(ops::Slice{}, pixels, corner, corner + side);
  }

  Symbol layer(const std::string& name, Symbol x, std::int64_t stride) {
    return convolved(name + ".convolution", name + ".normalization", x, stride);
  }

  Symbol block(const std::string& name, Symbol x, std::int64_t stride, bool is_bottleneck) {
    const bool projects = has_weight(name + ".shortcut.convolution.weight");
    const Symbol shortcut = projects ? layer(name + ".shortcut", x, stride) : x;
    const int layers = is_bottleneck ? 3 : 2;
    for (int index = 0; index < layers; ++index) {
      if (index > 0) x = graph_.add(ops::Relu{}, x);
      x = layer(fmt::format("{}.layer.{}", name, index), x, index == layers - 2 ? stride : 1);
    }
    return graph_.add(ops::Relu{}, x + shortcut);
  }
};

}  // namespace

ResNet ResNet::load(const std::string& model, std::int64_t top) {
  const nlohmann::json config = read_json(model_file(model, "config.json"));
  std::vector<std::string> labels = labels_in(config);
  Classifier network(read_weights(model_file(model, "model.safetensors")));
  return {std::move(network).build(config, std::min(top, std::ssize(labels))), std::move(labels)};
}

}  // namespace examples
