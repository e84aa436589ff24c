#pragma once

#include <random>

#include "generation/folder.hpp"

namespace troupe::generation {

/// The scores of the next token.
struct Logits {
  std::span<const float> values;
  /// If there are any, the values are only those of these tokens, which are the likeliest.
  std::span<const std::int64_t> ids{};
  /// In place of both, if a worker has chosen the token.
  std::optional<TokenScores> choice{};
};

/// Chooses one request's tokens, or says how a worker is to.
class Sampler {
 public:
  /// Both must outlive it. Throws if an option is out of range.
  Sampler(const Configuration& configuration, const GenerateOptions& options);

  /// From how many of the likeliest tokens it would choose as it does from all. 0 if it needs all.
  std::size_t enough_candidates() const;
  /// For the token that follows so many. It is the same until that has been chosen.
  Sampling next(std::size_t length) const;
  /// `tokens` are the prompt and the earlier choices.
  TokenScores choose(const Logits& given, const Ids& tokens);

 private:
  TokenScores choose_candidate(const Logits& candidates) const;
  void draw();

  const Configuration& configuration_;
  const GenerateOptions& options_;
  /// Its draw and its length are those for the next token.
  Sampling sampling_;
  std::mt19937_64 random_;
};

}  // namespace troupe::generation
