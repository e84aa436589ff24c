#include "examples/image_pipeline/resnet.hpp"

#include <fmt/format.h>

#include "examples/common/json_file.hpp"
#include "examples/common/network.hpp"

namespace examples {
namespace {

using troupe::Operator;
namespace ops = troupe::ops;

class Network : NetworkWriter {
 public:
  explicit Network(Weights weights) : NetworkWriter("ResNet", std::move(weights)) {}

  troupe::Graph build(const nlohmann::json& config) && {
    using troupe::dynamic;
    Symbol x = graph_.input("images", troupe::DType::float32, {dynamic, 3, dynamic, dynamic});
    x = graph_.add(ops::Relu{}, convolved("resnet.embedder.embedder", x, 2));
    x = graph_.add(ops::MaxPool{{.kernel_shape{3, 3}, .strides{2, 2}, .pads{1, 1, 1, 1}}}, x);

    const bool has_bottlenecks = config.at("layer_type") == "bottleneck";
    for (int stage = 0; const int depth : config.at("depths")) {
      for (int index = 0; index < depth; ++index) {
        x = block(fmt::format("resnet.encoder.stages.{}.layers.{}", stage, index), x,
                  stage > 0 && index == 0 ? 2 : 1, has_bottlenecks);
      }
      ++stage;
    }

    x = graph_.add(ops::Flatten{}, graph_.add(ops::GlobalAveragePool{}, x));
    graph_.output("scores",
                  Operator("Gemm")(x, stored("classifier.1.weight"), stored("classifier.1.bias"))
                      .set("transB", true)
                      .add_to(graph_, "classifier")[0]);
    return std::move(graph_);
  }

 private:
  Symbol convolved(const std::string& name, Symbol x, std::int64_t stride) {
    const Tensor& filters = stored(name + ".convolution.weight");
    const std::int64_t pad = filters.shape().back() / 2;
    Operator normalization("BatchNormalization");
    normalization.input(Operator("Conv")(x, filters)
                            .set("strides", {stride, stride})
                            .set("pads", {pad, pad, pad, pad})
                            .add_to(graph_, name));
    for (const char* const part : {"weight", "bias", "running_mean", "running_var"}) {
      normalization.input(stored(name + ".normalization." + part));
    }
    return normalization.add_to(graph_, name + ".normalization")[0];
  }

  Symbol block(const std::string& name, Symbol x, std::int64_t stride, bool is_bottleneck) {
    const bool projects = has_weight(name + ".shortcut.convolution.weight");
    const Symbol shortcut = projects ? convolved(name + ".shortcut", x, stride) : x;
    const int layers = is_bottleneck ? 3 : 2;
    for (int layer = 0; layer < layers; ++layer) {
      if (layer > 0) x = graph_.add(ops::Relu{}, x);
      x = convolved(fmt::format("{}.layer.{}", name, layer), x, layer == layers - 2 ? stride : 1);
    }
    return graph_.add(ops::Relu{}, x + shortcut);
  }
};

}  // namespace

ResNet ResNet::load(const std::filesystem::path& config, const std::filesystem::path& weights) {
  const nlohmann::json settings = read_json(config);
  const nlohmann::json& names = settings.at("id2label");
  std::vector<std::string> labels;
  while (labels.size() < names.size()) labels.push_back(names.at(std::to_string(labels.size())));
  return {Network(read_weights(weights)).build(settings), std::move(labels)};
}

}  // namespace examples
