#include "examples/video_pipeline/detr.hpp"

#include <cmath>
#include <numbers>

#include "examples/common/hub.hpp"
#include "examples/common/json_file.hpp"
#include "examples/common/vision.hpp"

namespace examples {
namespace {

namespace ops = troupe::ops;
using troupe::Operator;

class Detector : VisionWriter {
 public:
  Detector(Weights weights, const nlohmann::json& config)
      : VisionWriter("DETR", std::move(weights)), config_(config), width_(config.at("d_model")) {}

  troupe::Graph build(std::int64_t longer_side) && {
    const Symbol pixels = picture_input();
    const Symbol size = graph_.add(ops::Shape{.end = 2}, pixels);
    const Symbol shrunk =
        graph_.add(ops::Max{}, size * longer_side / graph_.add(ops::ReduceMax{}, size), number(1));
    const Symbol map = Operator("Conv")(backbone(prepared(pixels, shrunk)),
                                        stored("model.input_projection.weight"),
                                        stored("model.input_projection.bias"))
                           .add_to(graph_)[0];
    const Symbol places = places_in(graph_.add(ops::Shape{.start = 2}, map));
    const Symbol cells = graph_.add(ops::Transpose{{0, 2, 1}},
                                    graph_.add(ops::Reshape{}, map, list({1, width_, -1})));
    const Symbol guesses =
        graph_.add(ops::Squeeze{}, decoded(encoded(cells, places), places), list({0}));

    // The last class stands for no object.
    const Symbol chances = graph_.add(
        ops::Slice{}, graph_.add(ops::Softmax{}, linear("class_labels_classifier", guesses)),
        list({0}), list({-1}), list({1}));
    const troupe::Symbols best = Operator("TopK")(chances, list({1})).outputs(2).add_to(graph_);
    graph_.output("scores", best[0]);
    graph_.output("kinds", best[1]);
    Symbol boxes = relu(linear("bbox_predictor.layers.0", guesses));
    boxes = linear("bbox_predictor.layers.2", relu(linear("bbox_predictor.layers.1", boxes)));
    graph_.output("boxes", graph_.add(ops::Sigmoid{}, boxes));
    return std::move(graph_);
  }

 private:
  Symbol backbone(Symbol x) {
    const std::string root = "model.backbone.conv_encoder.model.";
    x = pooled(convolved(root + "conv1", root + "bn1", x, 2));
    for (int stage = 1; stage <= 4; ++stage) {
      for (int index = 0;; ++index) {
        const std::string name = fmt::format("{}layer{}.{}.", root, stage, index);
        if (!has_weight(name + "conv1.weight")) break;
        const std::int64_t stride = stage > 1 && index == 0 ? 2 : 1;
        const Symbol shortcut =
            index == 0 ? convolved(name + "downsample.0", name + "downsample.1", x, stride) : x;
        x = relu(convolved(name + "conv1", name + "bn1", x, 1));
        x = relu(convolved(name + "conv2", name + "bn2", x, stride));
        x = relu(convolved(name + "conv3", name + "bn3", x, 1) + shortcut);
      }
    }
    return x;
  }

  /// For each cell of a map of this height and width, sines of its row and then of its column.
  Symbol places_in(Symbol size) {
    const std::int64_t half = width_ / 2;
    std::vector<float> rates;
    std::vector<float> phases;
    for (std::int64_t index = 0; index < half; ++index) {
      const double slowing =
          std::pow(10'000, static_cast<double>(index - index % 2) / static_cast<double>(half));
      rates.push_back(static_cast<float>(2 * std::numbers::pi / slowing));
      phases.push_back(index % 2 == 0 ? 0 : std::numbers::pi_v<float> / 2);
    }
    const auto waves = [&](std::int64_t axis, Symbol shape) {
      const Symbol count = graph_.add(ops::Cast{troupe::DType::float32},
                                      graph_.add(ops::Gather{}, size, number(axis)));
      const Symbol shares = graph_.add(ops::Range{}, real(1), count + 1, real(1)) / count;
      const Symbol angles = graph_.add(ops::Reshape{}, shares, shape) *
                                graph_.constant(Tensor::of<float>({half}, rates)) +
                            graph_.constant(Tensor::of<float>({half}, phases));
      return graph_.add(ops::Expand{}, graph_.add(ops::Sin{}, angles),
                        graph_.add(ops::Concat{.axis = 0}, size, list({half})));
    };
    const Symbol both =
        graph_.add(ops::Concat{.axis = 2}, waves(0, list({-1, 1, 1})), waves(1, list({1, -1, 1})));
    return graph_.add(ops::Reshape{}, both, list({1, -1, width_}));
  }

  Symbol encoded(Symbol x, Symbol places) {
    for (int layer = 0; layer < config_.at("encoder_layers"); ++layer) {
      const std::string name = fmt::format("model.encoder.layers.{}.", layer);
      x = fed_forward(name, attended(name + "self_attn", x, x + places, x + places, x));
    }
    return x;
  }

  Symbol decoded(Symbol memory, Symbol places) {
    const Tensor& table = stored("model.query_position_embeddings.weight");
    const Symbol queries = graph_.constant(table);
    Symbol x = graph_.constant(Tensor::zeros(table.dtype(), {1, table.shape()[0], width_}));
    for (int layer = 0; layer < config_.at("decoder_layers"); ++layer) {
      const std::string name = fmt::format("model.decoder.layers.{}.", layer);
      x = attended(name + "self_attn", x, x + queries, x + queries, x);
      x = fed_forward(name,
                      attended(name + "encoder_attn", x, x + queries, memory + places, memory));
    }
    return normalized("model.decoder.layernorm", x);
  }

  Symbol attended(const std::string& name, Symbol x, Symbol queries, Symbol keys, Symbol values) {
    const std::int64_t heads = config_.at("encoder_attention_heads");
    const std::int64_t depth = width_ / heads;
    const auto by_head = [&](const char* part, Symbol rows, std::vector<std::int64_t> order) {
      rows = graph_.add(ops::Reshape{}, linear(name + part, rows), list({1, -1, heads, depth}));
      return graph_.add(ops::Transpose{std::move(order)}, rows);
    };
    const Symbol scores = graph_.add(ops::MatMul{}, by_head(".q_proj", queries, {0, 2, 1, 3}),
                                     by_head(".k_proj", keys, {0, 2, 3, 1}));
    Symbol mixed = graph_.add(
        ops::MatMul{}, graph_.add(ops::Softmax{}, scores / std::sqrt(static_cast<float>(depth))),
        by_head(".v_proj", values, {0, 2, 1, 3}));
    mixed = graph_.add(ops::Reshape{}, graph_.add(ops::Transpose{{0, 2, 1, 3}}, mixed),
                       list({1, -1, width_}));
    return normalized(name + "_layer_norm", x + linear(name + ".out_proj", mixed));
  }

  Symbol fed_forward(const std::string& name, Symbol x) {
    return normalized(name + "final_layer_norm",
                      x + linear(name + "fc2", relu(linear(name + "fc1", x))));
  }

  Symbol linear(const std::string& name, Symbol x) {
    const Symbol weights = graph_.add(ops::Transpose{}, graph_.constant(stored(name + ".weight")));
    return graph_.add(ops::MatMul{}, x, weights) + graph_.constant(stored(name + ".bias"));
  }

  Symbol normalized(const std::string& name, Symbol x) {
    return Operator("LayerNormalization")(x, stored(name + ".weight"), stored(name + ".bias"))
        .add_to(graph_, name)[0];
  }

  Symbol relu(Symbol x) { return graph_.add(ops::Relu{}, x); }

  const nlohmann::json& config_;
  const std::int64_t width_;
};

}  // namespace

Detr Detr::load(const std::string& model, std::int64_t size) {
  const nlohmann::json config = read_json(model_file(model, "config.json"));
  if (config.value("dilation", false))
    throw std::runtime_error(model + " has a dilated backbone, which this example lacks");
  return {Detector(read_weights(model_file(model, "model.safetensors")), config).build(size),
          labels_in(config)};
}

}  // namespace examples
