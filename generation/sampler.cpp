#include "generation/sampler.hpp"

#include <algorithm>
#include <numeric>

namespace troupe::generation {
namespace {

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace

Sampler::Sampler(const Configuration& configuration, const GenerateOptions& options)
    : configuration_(configuration),
      options_(options),
      sampling_{options.temperature.value_or(configuration.sampling.temperature),
                options.top_k.value_or(configuration.sampling.top_k),
                options.top_p.value_or(configuration.sampling.top_p),
                options.min_p.value_or(configuration.sampling.min_p),
                options.repetition_penalty.value_or(configuration.sampling.repetition_penalty),
                options.presence_penalty,
                options.frequency_penalty,
                options.log_probabilities},
      random_(options.seed ? *options.seed : random_seed()) {
  sampling_.check();
  draw();
}

// The standard's distributions differ between libraries, and a seed must not.
void Sampler::draw() { sampling_.draw = static_cast<double>(random_() >> 11) * 0x1p-53; }

std::size_t Sampler::enough_candidates() const {
  constexpr std::size_t most = 1024;
  if (sampling_.penalizes() || options_.logits_processor || options_.log_probabilities ||
      !configuration_.forced.empty() || !configuration_.suppressed.empty() ||
      !configuration_.suppressed_at_first.empty()) {
    return 0;
  }
  if (sampling_.temperature == 0) return 1;
  // A draw orders its candidates in another way if it has had to leave one out.
  return sampling_.top_k > 0 && sampling_.top_k < most ? sampling_.top_k + 1 : 0;
}

Sampling Sampler::next(std::size_t length) const {
  Sampling sampling = sampling_;
  if (const auto forced = configuration_.forced.find(length); forced != configuration_.forced.end())
    sampling.forced = forced->second;
  sampling.ruled_out = configuration_.suppressed;
  if (sampling.reply_length == 0)
    std::ranges::copy(configuration_.suppressed_at_first, std::back_inserter(sampling.ruled_out));
  return sampling;
}

TokenScores Sampler::choose_candidate(const Logits& candidates) const {
  std::vector<std::size_t> by_id(candidates.ids.size());
  std::iota(by_id.begin(), by_id.end(), 0);
  std::ranges::sort(by_id, {}, [&](std::size_t place) { return candidates.ids[place]; });
  std::vector<float> scores;
  for (const std::size_t place : by_id) scores.push_back(candidates.values[place]);
  return {{candidates.ids[by_id[choose_token(scores, {}, sampling_).chosen.id]]}};
}

TokenScores Sampler::choose(const Logits& given, const Ids& tokens) {
  const Sampling sampling = next(tokens.size());
  std::function<void(std::span<float>)> process;
  if (options_.logits_processor)
    process = [&](std::span<float> logits) { options_.logits_processor(tokens, logits); };
  TokenScores token = given.choice        ? *given.choice
                      : given.ids.empty() ? choose_token(given.values, tokens, sampling, process)
                                          : choose_candidate(given);
  ++sampling_.reply_length;
  if (token.chosen.id != sampling.forced) draw();
  return token;
}

}  // namespace troupe::generation
