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
using troupe::Symbols;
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

/// What to add to the scores at each step, to rule tokens out. The steps choose the language, the
/// task, no timestamps and the first word. The last row is for all the steps after those.
Tensor token_rules(const json& generation, std::int64_t vocabulary, const std::string& language) {
  constexpr float ruled_out = -std::numeric_limits<float>::infinity();
  std::vector<std::vector<float>> rows(5, std::vector(vocabulary, ruled_out));
  const json& languages = generation.at("lang_to_id");
  if (language.empty()) {
    for (const std::size_t token : languages) rows[0].at(token) = 0;
  } else if (const auto found = languages.find("<|" + language + "|>"); found != languages.end()) {
    rows[0].at(*found) = 0;
  } else {
    throw std::runtime_error("the model knows no language " + language +
                             "; give a code such as en");
  }
  rows[1].at(generation.at("task_to_id").at("transcribe")) = 0;
  rows[2].at(generation.at("no_timestamps_token_id")) = 0;
  for (std::size_t token = 0; token <= generation.at("eos_token_id"); ++token) {
    rows[4].at(token) = 0;
  }
  for (const std::size_t token : generation.at("suppress_tokens")) rows[4].at(token) = ruled_out;
  rows[3] = rows[4];
  for (const std::size_t token : generation.at("begin_suppress_tokens")) {
    rows[3].at(token) = ruled_out;
  }
  return matrix_of(rows);
}

/// Writes the network. Between layers, each moment of sound or each token is a row.
class Network : NetworkWriter {
 public:
  Network(json config, Weights weights)
      : NetworkWriter("whisper", std::move(weights)),
        config_(std::move(config)),
        width_(config_.at("d_model")),
        heads_(config_.at("decoder_attention_heads")) {
    if (heads_ < 1) throw std::runtime_error("the model has no heads");
  }

  troupe::Graph build(const json& features, const Tensor& rules) && {
    const Symbol samples = graph_.input("samples", DType::float32, {troupe::dynamic});
    graph_.output("tokens", decoded(encoded(spectrogram(samples, features)), rules));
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

  /// The whole decoding loop is one node. Its states are the last token, its position, and each
  /// layer's keys and values so far.
  Symbol decoded(Symbol sound, const Tensor& rules) {
    Symbols first{list({config_.at("decoder_start_token_id")}), list({0})};
    std::vector<Memory> heard;
    for (int index = 0; index < config_.at("decoder_layers"); ++index) {
      heard.push_back(memory_of(fmt::format("decoder.layers.{}.encoder_attn.", index), sound));
      first.insert(first.end(), 2,
                   graph_.constant(Tensor::zeros(DType::float32, {1, heads_, 0, width_ / heads_})));
    }
    const auto goes_on = [&](const Symbols& states) {
      return graph_.add(ops::Not{},
                        graph_.add(ops::Equal{}, states[0], number(config_.at("eos_token_id"))));
    };
    const auto step = [&](Symbols states) {
      const Symbol scores = next_scores(states, heard);
      const Symbol row = graph_.add(ops::Min{}, states[1], number(rules.shape()[0] - 1));
      const Symbol allowed = scores + graph_.add(ops::Gather{}, graph_.constant(rules), row);
      states[0] = graph_.add(ops::ArgMax{.axis = 1, .keepdims = false}, allowed);
      states[1] = states[1] + 1;
      return troupe::LoopValues{.outputs = {states[0]}, .states = states};
    };
    const std::int64_t most = config_.at("max_target_positions");
    return graph_
        .while_loop(first, goes_on, step, {.max_iterations = most, .name = "decode", .pad = false})
        .outputs[0];
  }

  /// It appends to the keys and the values among `states`.
  Symbol next_scores(Symbols& states, const std::vector<Memory>& heard) {
    const Symbol words = weight("decoder.embed_tokens.weight");
    Symbol x = graph_.add(ops::Gather{}, words, states[0]) +
               graph_.add(ops::Gather{}, weight("decoder.embed_positions.weight"), states[1]);
    for (std::size_t index = 0; index < heard.size(); ++index) {
      const std::string layer = fmt::format("decoder.layers.{}.", index);
      const Symbol seen = normalised(layer + "self_attn_layer_norm.", x);
      const Memory latest = memory_of(layer + "self_attn.", seen);
      Symbol& keys = states[2 + 2 * index];
      Symbol& values = states[3 + 2 * index];
      keys = graph_.add(ops::Concat{.axis = 2}, keys, latest.keys);
      values = graph_.add(ops::Concat{.axis = 2}, values, latest.values);
      x = plus_attention(layer + "self_attn.", x, seen, {keys, values});
      x = plus_attention(layer + "encoder_attn.", x,
                         normalised(layer + "encoder_attn_layer_norm.", x), heard[index]);
      x = plus_perceptron(layer, x);
    }
    return graph_.add(ops::Gemm{.trans_b = true}, normalised("decoder.layer_norm.", x), words);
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

}  // namespace

Whisper::Whisper(const std::string& model, const std::string& language)
    : tokeniser_(model_file(model, "tokenizer.json")) {
  const json config = read_json(model_file(model, "config.json"));
  if (config.value("model_type", "") != "whisper") {
    throw std::runtime_error(model + " is not a Whisper model");
  }
  const Tensor rules = token_rules(read_json(model_file(model, "generation_config.json")),
                                   config.at("vocab_size"), language);
  end_of_text_ = config.at("eos_token_id");
  graph = Network(config, read_weights(model_file(model, "model.safetensors")))
              .build(read_json(model_file(model, "preprocessor_config.json")), rules);
}

std::string Whisper::text_of(const Tensor& tokens) const {
  std::vector<std::int64_t> words;
  std::ranges::copy_if(tokens.values<std::int64_t>(), std::back_inserter(words),
                       [&](std::int64_t token) { return token < end_of_text_; });
  std::string text = tokeniser_.decode(words);
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, ' ');
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace examples
