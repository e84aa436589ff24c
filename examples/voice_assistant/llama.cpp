#include "examples/voice_assistant/llama.hpp"

#include <fmt/format.h>

#include <cmath>

#include "examples/common/hub.hpp"
#include "examples/common/json_file.hpp"
#include "examples/common/network.hpp"

namespace examples {
namespace {

using troupe::DType;
using troupe::dynamic;
namespace ops = troupe::ops;

/// Writes a decoder with the inputs and outputs that exporters give one.
class Llama : NetworkWriter {
 public:
  Llama(nlohmann::json config, Weights weights)
      : NetworkWriter("llama", std::move(weights)),
        config_(std::move(config)),
        heads_(config_.at("num_attention_heads")),
        groups_(config_.at("num_key_value_heads")),
        depth_(config_.at("hidden_size").get<std::int64_t>() / std::max<std::int64_t>(heads_, 1)) {}

  troupe::Graph build() && {
    const Symbol words = weight("model.embed_tokens.weight");
    Symbol x =
        graph_.add(ops::Gather{}, words, graph_.input("input_ids", DType::int64, {1, dynamic}));
    place(graph_.input("cache_position", DType::int64, {dynamic}));
    for (int index = 0; index < config_.at("num_hidden_layers"); ++index) {
      const std::string layer = fmt::format("model.layers.{}.", index);
      x = x + attention(layer + "self_attn.", index, normalised(layer + "input_layernorm", x));
      const Symbol seen = normalised(layer + "post_attention_layernorm", x);
      const Symbol gate = linear(layer + "mlp.gate_proj", seen);
      x = x + linear(layer + "mlp.down_proj",
                     gate * graph_.add(ops::Sigmoid{}, gate) * linear(layer + "mlp.up_proj", seen));
    }
    const Symbol head = has_weight("lm_head.weight") ? weight("lm_head.weight") : words;
    graph_.output("logits", graph_.add(ops::MatMul{}, normalised("model.norm", x),
                                       graph_.add(ops::Transpose{}, head)));
    return std::move(graph_);
  }

 private:
  Symbol weight(const std::string& name) { return graph_.constant(stored(name), name); }

  Symbol linear(const std::string& layer, Symbol x) {
    return graph_.add(ops::MatMul{}, x, graph_.add(ops::Transpose{}, weight(layer + ".weight")));
  }

  Symbol normalised(const std::string& layer, Symbol x) {
    return graph_.add(ops::RMSNormalization{.epsilon = config_.at("rms_norm_eps")}, x,
                      weight(layer + ".weight"));
  }

  /// Works out how each position turns queries and keys, and which keys it may not see.
  void place(Symbol positions) {
    std::vector<float> rates;
    for (std::int64_t feature = 0; feature < depth_; ++feature) {
      const auto share = static_cast<float>(2 * feature % depth_) / static_cast<float>(depth_);
      rates.push_back(std::pow(config_.at("rope_theta").get<float>(), -share));
    }
    const Symbol column = graph_.add(ops::Unsqueeze{}, positions, list({1}));
    const Symbol angles = graph_.add(ops::Cast{DType::float32}, column) *
                          graph_.constant(Tensor::of<float>({depth_}, rates));
    cosines_ = graph_.add(ops::Cos{}, angles);
    sines_ = graph_.add(ops::Sin{}, angles);
    const Symbol keys = graph_.add(ops::Range{}, number(0),
                                   graph_.add(ops::Gather{}, positions, number(-1)) + 1, number(1));
    mask_ = graph_.add(ops::Where{}, graph_.add(ops::Greater{}, keys, column),
                       real(std::numeric_limits<float>::lowest()), real(0));
  }

  Symbol by_head(const std::string& layer, Symbol x, std::int64_t count) {
    x = graph_.add(ops::Reshape{}, linear(layer, x), list({1, -1, count, depth_}));
    return graph_.add(ops::Transpose{{0, 2, 1, 3}}, x);
  }

  Symbol rotated(Symbol x) {
    const auto part = [&](std::int64_t start, std::int64_t end) {
      return graph_.add(ops::Slice{}, x, list({start}), list({end}), list({3}));
    };
    return x * cosines_ +
           graph_.add(ops::Concat{.axis = 3}, -part(depth_ / 2, depth_), part(0, depth_ / 2)) *
               sines_;
  }

  /// Appends to a cache, and returns it with each of its heads repeated for a group of queries.
  Symbol remembered(const std::string& name, Symbol latest) {
    const Symbol past =
        graph_.input("past_key_values." + name, DType::float32, {1, groups_, dynamic, depth_});
    Symbol all = graph_.add(ops::Concat{.axis = 2}, past, latest);
    graph_.output("present." + name, all);
    all = graph_.add(ops::Expand{}, graph_.add(ops::Unsqueeze{}, all, list({2})),
                     list({1, 1, heads_ / groups_, 1, 1}));
    return graph_.add(ops::Reshape{}, all, list({1, heads_, -1, depth_}));
  }

  Symbol attention(const std::string& layer, int index, Symbol x) {
    const Symbol keys =
        remembered(fmt::format("{}.key", index), rotated(by_head(layer + "k_proj", x, groups_)));
    const Symbol values =
        remembered(fmt::format("{}.value", index), by_head(layer + "v_proj", x, groups_));
    Symbol y = graph_.add(ops::MatMul{}, rotated(by_head(layer + "q_proj", x, heads_)),
                          graph_.add(ops::Transpose{{0, 1, 3, 2}}, keys));
    y = graph_.add(ops::Softmax{}, y / std::sqrt(depth_) + mask_);
    y = graph_.add(ops::Transpose{{0, 2, 1, 3}}, graph_.add(ops::MatMul{}, y, values));
    return linear(layer + "o_proj", graph_.add(ops::Reshape{}, y, list({1, -1, heads_ * depth_})));
  }

  nlohmann::json config_;
  std::int64_t heads_;
  /// The heads of keys and values.
  std::int64_t groups_;
  std::int64_t depth_;
  Symbol cosines_;
  Symbol sines_;
  Symbol mask_;
};

}  // namespace

troupe::Generator load_chat_model(const troupe::Runtime& runtime, const std::string& model) {
  if (std::filesystem::is_directory(model)) return {runtime, model};
  const std::filesystem::path file = fetch_from_hub(model, "config.json");
  const nlohmann::json config = read_json(file);
  if (config.value("model_type", "") != "llama" || config.value("num_key_value_heads", 0) < 1 ||
      config.value("attention_bias", false) ||
      !config.value("rope_scaling", nlohmann::json()).is_null()) {
    throw std::runtime_error(model + " is not a plain Llama; export it, and give the folder");
  }
  for (const char* const name :
       {"generation_config.json", "tokenizer.json", "tokenizer_config.json"})
    fetch_from_hub(model, name);
  const troupe::Graph decoder =
      Llama(config, read_weights(fetch_from_hub(model, "model.safetensors"))).build();
  return {runtime,
          file.parent_path(),
          {.compile = {.weights = troupe::WeightFormat::int8}, .decoder = &decoder}};
}

}  // namespace examples
