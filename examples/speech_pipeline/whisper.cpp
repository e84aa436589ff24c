#include "examples/speech_pipeline/whisper.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "examples/common/hub.hpp"
#include "examples/common/json_file.hpp"
#include "examples/common/network.hpp"

namespace examples {
namespace {

using nlohmann::json;
using troupe::DType;
using troupe::Tensor;
namespace ops = troupe::ops;

/// As filters: the cosines and then the sines of a Fourier transform, under a Hann window.
Tensor fourier_filters(std::int64_t size) {
  const std::int64_t bins = size / 2 + 1;
  std::vector<double> filters;
  for (std::int64_t filter = 0; filter < 2 * bins; ++filter) {
    for (std::int64_t tap = 0; tap < size; ++tap) {
      const double turn =
          2 * std::numbers::pi * static_cast<double>(tap) / static_cast<double>(size);
      const double angle = turn * static_cast<double>(filter % bins);
      filters.push_back((1 - std::cos(turn)) / 2 *
                        (filter < bins ? std::cos(angle) : std::sin(angle)));
    }
  }
  return Tensor::of<double>({2 * bins, 1, size}, filters).cast(DType::float32);
}

Tensor matrix_of(const json& rows) {
  std::vector<float> values;
  for (const json& row : rows) values.insert(values.end(), row.begin(), row.end());
  return Tensor::of<float>({std::ssize(rows), std::ssize(rows.at(0))}, values);
}

/// A transcript starts with tokens for its language, for the task and for having no timestamps.
/// Only text may follow, and some tokens may not begin it.
troupe::GenerateOptions transcript_rules(const json& generation, const std::string& language) {
  using Tokens = std::vector<std::size_t>;
  std::vector<Tokens> opening{{},
                              {generation.at("task_to_id").at("transcribe")},
                              {generation.at("no_timestamps_token_id")}};
  for (const auto& [token, id] : generation.at("lang_to_id").items()) {
    if (language.empty() || token == "<|" + language + "|>") opening[0].push_back(id);
  }
  if (opening[0].empty())
    throw std::runtime_error("the model knows no language " + language +
                             "; give a code such as en");
  const auto apply = [opening, not_first = generation.at("begin_suppress_tokens").get<Tokens>(),
                      end = generation.at("eos_token_id").get<std::size_t>()](
                         std::span<const std::int64_t> tokens, std::span<float> logits) {
    const std::size_t step = tokens.size() - 1;
    const auto is_in = [](const Tokens& list, std::size_t id) {
      return std::ranges::count(list, id) > 0;
    };
    for (std::size_t id = step > opening.size() ? end + 1 : 0; id < logits.size(); ++id) {
      const bool is_allowed =
          step < opening.size() ? is_in(opening[step], id) : id <= end && !is_in(not_first, id);
      if (!is_allowed) logits[id] = -std::numeric_limits<float>::infinity();
      // The configuration suppresses the task's token, since text must not have it.
      if (is_allowed && step < opening.size() && opening[step].size() == 1) logits[id] = 0;
    }
  };
  return {.temperature = 0, .logits_processor = apply};
}

/// Writes the encoder or the decoder, with the inputs and outputs that a generator knows. Between
/// layers, each moment of sound or each token is a row.
class Network : NetworkWriter {
 public:
  Network(json config, Weights weights)
      : NetworkWriter("whisper", std::move(weights)),
        config_(std::move(config)),
        width_(config_.at("d_model")),
        heads_(config_.at("decoder_attention_heads")) {
    if (heads_ < 1) throw std::runtime_error("the model has no heads");
  }

  /// From "samples" to the keys and values that each layer of the decoder attends to.
  troupe::Graph encoder(const json& features) && {
    const Symbol sound =
        encoded(spectrogram(graph_.input("samples", DType::float32, {troupe::dynamic}), features));
    for (int index = 0; index < config_.at("decoder_layers"); ++index)
      give(index, "encoder",
           memory_of(fmt::format("decoder.layers.{}.encoder_attn.", index), sound));
    return std::move(graph_);
  }

  /// It takes one token at a time.
  troupe::Graph decoder() && {
    const auto embedded = [&](Symbol table, const char* input) {
      return graph_.add(
          ops::Gather{}, table,
          graph_.add(ops::Reshape{}, graph_.input(input, DType::int64, {1, 1}), list({1})));
    };
    const Symbol words = weight("decoder.embed_tokens.weight");
    Symbol x = embedded(words, "input_ids") +
               embedded(weight("decoder.embed_positions.weight"), "position_ids");
    for (int index = 0; index < config_.at("decoder_layers"); ++index) {
      const std::string layer = fmt::format("decoder.layers.{}.", index);
      const Symbol seen = normalised(layer + "self_attn_layer_norm.", x);
      const Memory past = take(index, "decoder");
      const Memory latest = memory_of(layer + "self_attn.", seen);
      const Memory all{graph_.add(ops::Concat{.axis = 2}, past.keys, latest.keys),
                       graph_.add(ops::Concat{.axis = 2}, past.values, latest.values)};
      give(index, "decoder", all);
      x = plus_attention(layer + "self_attn.", x, seen, all);
      x = plus_attention(layer + "encoder_attn.", x,
                         normalised(layer + "encoder_attn_layer_norm.", x), take(index, "encoder"));
      x = plus_perceptron(layer, x);
    }
    graph_.output("logits", graph_.add(ops::Gemm{.trans_b = true},
                                       normalised("decoder.layer_norm.", x), words));
    return std::move(graph_);
  }

 private:
  struct Memory {
    Symbol keys;
    Symbol values;
  };

  /// The logarithm of the power in each mel band, for 30 seconds.
  Symbol spectrogram(Symbol samples, const json& features) {
    const std::int64_t length = features.at("n_samples");
    const std::int64_t size = features.at("n_fft");
    const std::int64_t hop = features.at("hop_length");
    const Symbol missing = length - graph_.add(ops::Shape{}, samples);
    Symbol x =
        graph_.add(ops::Pad{}, samples, graph_.add(ops::Concat{.axis = 0}, list({0}), missing));
    x = graph_.add(ops::Reshape{}, x, list({1, 1, length}));
    x = graph_.add(ops::Pad{ops::Pad::Mode::reflect}, x,
                   list({0, 0, size / 2, 0, 0, size / 2 - hop}));
    x = graph_.add(ops::Conv{{.strides = {hop}}}, x, graph_.constant(fourier_filters(size)));
    x = graph_.add(ops::Reshape{}, x, list({2, size / 2 + 1, -1}));
    x = graph_.add(ops::ReduceSumSquare{}, x, list({0}));
    x = graph_.add(ops::MatMul{}, graph_.constant(matrix_of(features.at("mel_filters"))), x);

    x = graph_.add(ops::Log{}, graph_.add(ops::Max{}, x, real(1e-10F))) / std::numbers::ln10;
    x = graph_.add(ops::Max{}, x, graph_.add(ops::ReduceMax{}, x) - 8);
    return (x + 4) / 4;
  }

  Symbol encoded(Symbol x) {
    for (const std::int64_t stride : {1, 2}) {
      const std::string layer = fmt::format("encoder.conv{}.", stride);
      x = graph_.add(ops::Conv{{.strides = {stride}, .pads = {1, 1}}}, x, weight(layer + "weight"),
                     weight(layer + "bias"));
      x = graph_.add(ops::Gelu{}, x);
    }
    x = graph_.add(ops::Transpose{}, graph_.add(ops::Reshape{}, x, list({width_, -1})));
    x = x + weight("encoder.embed_positions.weight");
    for (int index = 0; index < config_.at("encoder_layers"); ++index) {
      const std::string layer = fmt::format("encoder.layers.{}.", index);
      const Symbol seen = normalised(layer + "self_attn_layer_norm.", x);
      x = plus_attention(layer + "self_attn.", x, seen, memory_of(layer + "self_attn.", seen));
      x = plus_perceptron(layer, x);
    }
    return normalised("encoder.layer_norm.", x);
  }

  Memory take(int layer, const char* source) {
    const auto input = [&](const char* part) {
      return graph_.input(fmt::format("past_key_values.{}.{}.{}", layer, source, part),
                          DType::float32, {1, heads_, troupe::dynamic, width_ / heads_});
    };
    return {input("key"), input("value")};
  }

  void give(int layer, const char* source, const Memory& memory) {
    graph_.output(fmt::format("present.{}.{}.key", layer, source), memory.keys);
    graph_.output(fmt::format("present.{}.{}.value", layer, source), memory.values);
  }

  Symbol weight(const std::string& name) { return graph_.constant(stored("model." + name), name); }

  Symbol linear(const std::string& layer, Symbol x) {
    const Symbol bias = has_weight("model." + layer + "bias") ? weight(layer + "bias") : Symbol();
    return graph_.add(ops::Gemm{.trans_b = true}, x, weight(layer + "weight"), bias);
  }

  Symbol normalised(const std::string& layer, Symbol x) {
    return graph_.add(ops::LayerNormalization{}, x, weight(layer + "weight"),
                      weight(layer + "bias"));
  }

  Symbol by_head(const std::string& layer, Symbol x) {
    x = graph_.add(ops::Reshape{}, linear(layer, x), list({1, -1, heads_, width_ / heads_}));
    return graph_.add(ops::Transpose{{0, 2, 1, 3}}, x);
  }

  Memory memory_of(const std::string& layer, Symbol x) {
    return {by_head(layer + "k_proj.", x), by_head(layer + "v_proj.", x)};
  }

  Symbol plus_attention(const std::string& layer, Symbol x, Symbol asking, const Memory& memory) {
    const std::int64_t depth = width_ / heads_;
    Symbol y = graph_.add(ops::MatMul{}, by_head(layer + "q_proj.", asking),
                          graph_.add(ops::Transpose{{0, 1, 3, 2}}, memory.keys));
    y = graph_.add(ops::Softmax{}, y / std::sqrt(depth));
    y = graph_.add(ops::Transpose{{0, 2, 1, 3}}, graph_.add(ops::MatMul{}, y, memory.values));
    y = graph_.add(ops::Reshape{}, y, list({-1, width_}));
    return x + linear(layer + "out_proj.", y);
  }

  Symbol plus_perceptron(const std::string& layer, Symbol x) {
    const Symbol wide = linear(layer + "fc1.", normalised(layer + "final_layer_norm.", x));
    return x + linear(layer + "fc2.", graph_.add(ops::Gelu{}, wide));
  }

  json config_;
  std::int64_t width_;
  std::int64_t heads_;
};

troupe::Generator load_whisper(const troupe::Runtime& runtime, const std::string& model,
                               troupe::Device device) {
  const json config = read_json(model_file(model, "config.json"));
  if (config.value("model_type", "") != "whisper")
    throw std::runtime_error(model + " is not a Whisper model");
  const Weights weights = read_weights(model_file(model, "model.safetensors"));
  const troupe::Graph encoder =
      Network(config, weights).encoder(read_json(model_file(model, "preprocessor_config.json")));
  const troupe::Graph decoder = Network(config, weights).decoder();
  return {runtime,
          model_file(model, "tokenizer.json").parent_path(),
          {.compile = {.device = device}, .decoder = &decoder, .encoder = &encoder}};
}

}  // namespace

Whisper::Whisper(const troupe::Runtime& runtime, const std::string& model,
                 const std::string& language, troupe::Device device)
    : options_(transcript_rules(read_json(model_file(model, "generation_config.json")), language)),
      generator_(load_whisper(runtime, model, device)) {}

troupe::Stage Whisper::stage() const {
  const auto transcribe = [generator = generator_, options = options_](troupe::Item item) {
    // Waiting gives up the thread, and utterances that are decoded meanwhile share their products.
    std::string text =
        generator.generate({.encoder_inputs = {{"samples", item["samples"]}}}, options).wait().text;
    std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, ' ');
    item.erase("samples");
    item.add("text", Tensor::scalar(text.erase(0, text.find_first_not_of(' '))));
    return item;
  };
  return {.name = "transcribe",
          .work = troupe::stages::Map{transcribe},
          .channel = {.capacity = 2},
          .concurrency = 8};
}

}  // namespace examples
