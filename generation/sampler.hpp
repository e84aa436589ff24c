#pragma once

#include <random>
#include <unordered_map>

#include "generation/folder.hpp"

namespace troupe::generation {

/// The scores of the next token.
struct Logits {
  std::span<const float> values;
  /// If there are any, the values are only those of these tokens, which are the likeliest.
  std::span<const std::int64_t> ids{};
};

/// Chooses one request's tokens. It applies penalties, temperature, top-k, top-p and min-p in the
/// order that `transformers` does.
class Sampler {
 public:
  /// Both must outlive it. Throws if an option is out of range.
  Sampler(const Configuration& configuration, const GenerateOptions& options);

  /// From how many of the likeliest tokens it would choose as it does from all. 0 if it needs all.
  std::size_t enough_candidates() const;
  /// `tokens` are the prompt and the earlier choices.
  TokenScores choose(const Logits& given, const Ids& tokens);

 private:
  bool penalizes() const;
  /// A position among the scores.
  std::int64_t pick(std::span<const float> scores);
  std::int64_t pick_candidate(const Logits& candidates);
  /// The logits themselves, if nothing is to change them.
  std::span<const float> adjusted(std::span<const float> logits, const Ids& tokens);
  void penalize(const Ids& tokens);
  std::int64_t draw(std::span<const float> logits, float highest);

  const Configuration& configuration_;
  const GenerateOptions& options_;
  Sampling sampling_;
  std::mt19937_64 random_;
  std::size_t choices_ = 0;
  /// For each of the first `counted_` tokens, how often it is in the reply.
  std::unordered_map<std::int64_t, int> counts_;
  std::size_t counted_ = 0;
  std::vector<float> scores_;
};

}  // namespace troupe::generation
