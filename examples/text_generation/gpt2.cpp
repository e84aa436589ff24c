#include "examples/text_generation/gpt2.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "examples/common/json_file.hpp"
#include "examples/common/network.hpp"

namespace examples {
namespace {

using troupe::DType;
using troupe::dynamic;
using troupe::Symbols;
using troupe::Tensor;
namespace ops = troupe::ops;

/// Writes the network. Between layers, each token is a row.
class Network : NetworkWriter {
 public:
  Network(const nlohmann::json& config, Weights weights)
      : NetworkWriter("gpt2", std::move(weights)),
        layers_(config.at("n_layer")),
        heads_(config.at("n_head")),
        width_(config.at("n_embd")),
        epsilon_(config.at("layer_norm_epsilon")) {
    if (layers_ < 1 || heads_ < 1) throw std::runtime_error("the model has no layers or no heads");
  }

  std::vector<Tensor> empty_caches() const {
    return {2 * layers_, Tensor::zeros(DType::float32, cache_shape(0))};
  }

  troupe::Graph build() && {
    const Symbol tokens = graph_.input("tokens", DType::int64, {dynamic});
    Symbols caches;
    for (std::size_t index = 0; index < 2 * layers_; ++index) {
      const std::string name = fmt::format("{} {}", index % 2 == 0 ? "keys" : "values", index / 2);
      caches.push_back(graph_.input(name, DType::float32, cache_shape(dynamic)));
    }

    const Symbol seen = graph_.add(ops::Gather{}, graph_.add(ops::Shape{}, caches[0]), number(2));
    const Symbol total = seen + graph_.add(ops::Size{}, tokens);
    const Symbol positions = graph_.add(ops::Range{}, seen, total, number(1));
    const Symbol mask = causal_mask(positions, total);
    const Symbol words = weight("wte.weight");
    Symbol x = graph_.add(ops::Gather{}, words, tokens) +
               graph_.add(ops::Gather{}, weight("wpe.weight"), positions);

    for (std::size_t index = 0; index < layers_; ++index) {
      const std::string layer = fmt::format("h.{}.", index);
      const Symbol attended = attention(layer + "attn.", normalised(layer + "ln_1.", x), mask,
                                        caches[2 * index], caches[2 * index + 1]);
      x = x + attended;
      const Symbol wide = graph_.add(ops::Gelu{ops::Gelu::Approximate::tanh},
                                     linear(layer + "mlp.c_fc.", normalised(layer + "ln_2.", x)));
      x = x + linear(layer + "mlp.c_proj.", wide);
    }

    const Symbol last = normalised("ln_f.", graph_.add(ops::Gather{}, x, list({-1})));
    graph_.output("scores", graph_.add(ops::Gemm{.trans_b = true}, last, words));
    for (std::size_t index = 0; index < caches.size(); ++index) {
      graph_.output(fmt::format("cache {}", index), caches[index]);
    }
    return std::move(graph_);
  }

 private:
  troupe::Shape cache_shape(std::int64_t tokens) const {
    return {1, heads_, tokens, width_ / heads_};
  }

  Symbol weight(const std::string& name) {
    // A checkpoint that was saved with its language-model head has the prefix.
    const std::string prefixed = "transformer." + name;
    return graph_.constant(stored(has_weight(prefixed) ? prefixed : name), name);
  }

  Symbol linear(const std::string& layer, Symbol x) {
    const Symbols inputs{x, weight(layer + "weight"), weight(layer + "bias")};
    return graph_.add_node(ops::Gemm{}, inputs, {.name = layer + "linear"}).front();
  }

  Symbol normalised(const std::string& layer, Symbol x) {
    return graph_.add(ops::LayerNormalization{.epsilon = epsilon_}, x, weight(layer + "weight"),
                      weight(layer + "bias"));
  }

  /// What to add to the scores, so that no token attends to a later one.
  Symbol causal_mask(Symbol positions, Symbol total) {
    const Symbol is_later =
        graph_.add(ops::Greater{}, graph_.add(ops::Range{}, number(0), total, number(1)),
                   graph_.add(ops::Unsqueeze{}, positions, list({1})));
    return graph_.add(ops::Where{}, is_later, real(-std::numeric_limits<float>::infinity()),
                      real(0));
  }

  /// Appends to the caches `keys` and `values`.
  Symbol attention(const std::string& layer, Symbol x, Symbol mask, Symbol& keys, Symbol& values) {
    const std::int64_t depth = width_ / heads_;
    const Symbol all =
        graph_.add(ops::Reshape{}, linear(layer + "c_attn.", x), list({-1, 3, heads_, depth}));
    const Symbols parts =
        graph_.add_node(ops::Split{.num_outputs = 3},
                        {graph_.add(ops::Transpose{{1, 2, 0, 3}}, all)}, {.outputs = 3});
    keys = graph_.add(ops::Concat{.axis = 2}, keys, parts[1]);
    values = graph_.add(ops::Concat{.axis = 2}, values, parts[2]);

    const Symbol scores =
        graph_.add(ops::MatMul{}, parts[0], graph_.add(ops::Transpose{{0, 1, 3, 2}}, keys));
    const Symbol shares = graph_.add(ops::Softmax{}, scores / std::sqrt(depth) + mask);
    const Symbol by_token =
        graph_.add(ops::Transpose{{0, 2, 1, 3}}, graph_.add(ops::MatMul{}, shares, values));
    return linear(layer + "c_proj.", graph_.add(ops::Reshape{}, by_token, list({-1, width_})));
  }

  std::size_t layers_;
  std::int64_t heads_;
  std::int64_t width_;
  float epsilon_;
};

}  // namespace

Gpt2 Gpt2::load(const std::filesystem::path& config, const std::filesystem::path& weights) {
  const nlohmann::json settings = read_json(config);
  if (settings.value("model_type", "") != "gpt2") {
    throw std::runtime_error(config.string() + " does not describe a GPT-2 model");
  }
  Network network(settings, read_weights(weights));
  std::vector<Tensor> caches = network.empty_caches();
  return {std::move(network).build(), std::move(caches), settings.at("n_positions"),
          settings.at("eos_token_id")};
}

}  // namespace examples
