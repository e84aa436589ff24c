#pragma once

#include <fmt/format.h>

#include <numeric>

#include "tests/support/sources.hpp"
#include "tests/support/support.hpp"
#include "troupe/generator.hpp"

namespace troupe::test {

using TokenIds = std::vector<std::int64_t>;

/// A language model whose likeliest token is the sum of all its tokens so far, modulo 7, so any
/// fault in its cache shows. The tokens are "a" to "d", the two bytes of "é", a space, and "<end>",
/// which it never chooses by itself.
class ToyModel {
 public:
  static constexpr std::int64_t end_token = 7;
  static constexpr std::int64_t bytes_per_token = 4096;

  explicit ToyModel(const std::string& more_settings = "") {
    write("config.json",
          R"({"max_position_embeddings": 2000, "eos_token_id": [9, 7])" + more_settings + "}");
    write("chat_template.jinja", "{% for m in messages %}{{ m.content }}<end>{% endfor %}");
    write("tokenizer.json", R"({
      "added_tokens": [{"id": 7, "content": "<end>", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "merges": [],
                "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "Ã": 4, "©": 5, "Ġ": 6}}})");
    decoder().save(folder() / "model.onnx");
  }

  static Graph decoder(const std::string& another_input = "") {
    constexpr std::int64_t width = bytes_per_token / 4;
    Graph graph;
    if (!another_input.empty()) graph.input(another_input, DType::int64, {1});
    const auto list = [&](std::initializer_list<std::int64_t> values) {
      return graph.constant(integers(values));
    };
    const Symbol ids =
        graph.add(ops::Cast{DType::float32}, graph.input("input_ids", DType::int32, {1, dynamic}));
    const Symbol keys = graph.add(
        ops::Expand{}, graph.add(ops::Reshape{}, ids, list({1, 1, -1, 1})), list({width}));
    const Symbol all = graph.add(
        ops::Concat{.axis = 2},
        graph.input("past_key_values.0.key", DType::float32, {dynamic, 1, dynamic, width}), keys);
    const Symbol last = graph.add(ops::Gather{.axis = 3}, all, list({width - 1}));
    const Symbol sum =
        graph.add(ops::Reshape{}, graph.add(ops::ReduceSum{}, last), list({1, 1, 1}));
    const Symbol next = graph.add(ops::Mod{.fmod = true}, sum, graph.constant(floats({7})));
    graph.output("logits",
                 -graph.add(ops::Abs{}, next - graph.constant(floats({0, 1, 2, 3, 4, 5, 6, 99}))));
    graph.output("present.0.key", all);
    return graph;
  }

  static TokenIds continuation(const TokenIds& prompt, std::size_t count) {
    TokenIds reply;
    for (std::int64_t sum = std::reduce(prompt.begin(), prompt.end()); reply.size() < count;
         sum += reply.back())
      reply.push_back(sum % 7);
    return reply;
  }

  /// Options under which it says just this, and then ends.
  static GenerateOptions saying(const TokenIds& script) {
    const auto dictate = [script, said = std::size_t{0}](auto /*tokens*/,
                                                         std::span<float> logits) mutable {
      logits[said < script.size() ? script[said] : end_token] = 100;
      ++said;
    };
    return {.logits_processor = dictate};
  }

  std::filesystem::path folder() const { return scratch_ / "model"; }
  void write(const std::string& file, std::string_view contents) const {
    scratch_.write("model/" + file, contents);
  }

  /// Replaces its decoder by one of those in tests/decoders/stored.
  void use_export(const std::string& name) const {
    copy_file(source_file("tests/decoders/stored") / (name + ".onnx"), folder() / "model.onnx",
              std::filesystem::copy_options::overwrite_existing);
    write("genai_config.json", R"({"model": {"context_length": 32, "decoder": {"head_size": 16,
      "num_key_value_heads": 2, "sliding_window": {"window_size": 4, "cache_slack": 2}}}})");
  }

 private:
  Scratch scratch_;
};

/// Holds a request at its first token, until the test opens it.
struct Barrier {
  GenerateOptions in(GenerateOptions options) const {
    options.on_token = [*this](const TokenScores& /*token*/) {
      if (reached.query() != Event::Status::succeeded) reached.finish();
      opened.wait();
    };
    return options;
  }

  Event reached;
  Event opened;
};

}  // namespace troupe::test
