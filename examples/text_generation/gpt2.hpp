#pragma once

#include <filesystem>
#include <troupe/troupe.hpp>

namespace examples {

/// One step of GPT-2, as a graph that a loop can call.
struct Gpt2 {
  /// Takes a model's `config.json` and `model.safetensors`.
  static Gpt2 load(const std::filesystem::path& config, const std::filesystem::path& weights);

  /// Takes the tokens that it has not seen yet, and then the keys and the values of each layer for
  /// those that it has. Gives the scores of the next token, and then the longer caches.
  troupe::Graph step;
  /// What the caches start from.
  std::vector<troupe::Tensor> empty_caches;
  std::int64_t most_tokens;
  std::int64_t end_of_text;
};

}  // namespace examples
