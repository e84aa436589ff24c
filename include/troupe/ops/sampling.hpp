#pragma once

// Choosing a language model's next token, in a graph or outside one.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe {

struct ScoredToken {
  std::int64_t id = 0;
  /// By the model's own logits, before any option changes them.
  float log_probability = 0;
};

struct TokenScores {
  ScoredToken chosen{};
  /// The likeliest first.
  std::vector<ScoredToken> likeliest{};
};

/// All that decides one token, besides the logits and the tokens before it. `GenerateOptions`
/// explains the settings.
struct Sampling {
  double temperature = 0;
  std::size_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::optional<std::size_t> log_probabilities{};

  /// A random number, from 0 up to but not including 1.
  double draw = 0;
  /// How many of the tokens before it belong to the reply, and not to the prompt.
  std::size_t reply_length = 0;
  /// Is chosen whatever the logits are.
  std::optional<std::int64_t> forced{};
  std::vector<std::int64_t> ruled_out{};

  /// Throws if a setting is out of range.
  void check() const;
  bool penalizes() const;
  /// For `ops::Sample`.
  Tensor to_tensor() const;
};

/// Applies the penalties, `process` if there is one, the temperature, top-k, top-p and min-p, in
/// the order that `transformers` does.
TokenScores choose_token(std::span<const float> logits, std::span<const std::int64_t> tokens,
                         const Sampling& sampling,
                         const std::function<void(std::span<float> logits)>& process = {});

namespace ops {

/// `choose_token` as a node.
struct Sample {};

}  // namespace ops
}  // namespace troupe
