#include "generation/sampler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "text/refuse.hpp"

namespace troupe::generation {
namespace {

constexpr float ruled_out = -std::numeric_limits<float>::infinity();

void require_between(std::string_view name, double value, double least, double most) {
  if (std::isnan(value) || value < least || value > most) {
    text::refuse(ErrorCode::invalid_argument, "{} is {}, but must be from {} to {}", name, value,
                 least, most);
  }
}

/// It passes over NaN.
float highest_of(std::span<const float> logits) {
  using Floats = float __attribute__((vector_size(16)));
  std::array<Floats, 4> tops;
  tops.fill(Floats{} + ruled_out);
  for (; logits.size_bytes() >= sizeof tops; logits = logits.subspan(sizeof tops / sizeof(float))) {
#pragma GCC unroll 4
    for (std::size_t part = 0; part < tops.size(); ++part) {
      Floats next;
      std::memcpy(&next, &logits[4 * part], sizeof next);
      tops[part] = next > tops[part] ? next : tops[part];
    }
  }
  float highest = ruled_out;
  for (const Floats& top : tops) highest = std::max({highest, top[0], top[1], top[2], top[3]});
  for (const float logit : logits) highest = std::max(highest, logit);
  return highest;
}

/// The first of the highest.
std::size_t likeliest(std::span<const float> logits) {
  constexpr std::size_t block = 1024;
  float highest = ruled_out;
  std::size_t home = 0;
  for (std::size_t start = 0; start < logits.size(); start += block) {
    const float top = highest_of(logits.subspan(start, std::min(block, logits.size() - start)));
    if (top > highest) std::tie(highest, home) = std::pair(top, start);
  }
  if (!std::isfinite(highest))
    text::refuse(ErrorCode::not_finite,
                 "no token can be chosen, since the highest logit is not finite");
  return std::ranges::find(logits.subspan(home), highest) - logits.begin();
}

struct Candidate {
  float score;
  std::int32_t id;
};

/// Of two that are equally likely, the lower id comes first.
bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.id < b.id;
}

/// Those whose logits are at least `floor`. If there are over `most`, the likeliest, in order.
std::vector<Candidate> candidates(std::span<const float> logits, float floor, std::size_t most) {
  std::vector<Candidate> all;
  for (std::int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] >= floor) all.push_back({logits[id], id});
  }
  if (most < all.size()) {
    std::ranges::partial_sort(all, all.begin() + static_cast<std::ptrdiff_t>(most), is_likelier);
    all.resize(most);
  }
  return all;
}

/// Keeps the likeliest whose scores add up to `mass`. They are usually few, so it sorts only a few.
void keep_nucleus(std::vector<Candidate>& all, double mass) {
  std::ptrdiff_t sorted = 0;
  std::ptrdiff_t kept = 0;
  do {
    if (kept == sorted) {
      sorted = std::min(8 * sorted + 64, std::ssize(all));
      std::partial_sort(all.begin() + kept, all.begin() + sorted, all.end(), is_likelier);
    }
    mass -= all[kept++].score;
  } while (mass > 0 && kept < std::ssize(all));
  all.resize(kept);
}

double total_of(const std::vector<Candidate>& all) {
  return std::accumulate(all.begin(), all.end(), 0.0,
                         [](double sum, const Candidate& each) { return sum + each.score; });
}

TokenScores scored(std::span<const float> logits, std::int64_t id, std::size_t others) {
  const float highest = logits[likeliest(logits)];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const auto score = [&](std::int64_t token) {
    return ScoredToken{token, static_cast<float>(logits[token] - highest - std::log(sum))};
  };
  TokenScores scores{score(id)};
  std::vector<Candidate> best = candidates(logits, ruled_out, others);
  std::ranges::sort(best, is_likelier);
  for (const Candidate& each : best) scores.likeliest.push_back(score(each.id));
  return scores;
}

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
                options.repetition_penalty.value_or(configuration.sampling.repetition_penalty)},
      random_(options.seed ? *options.seed : random_seed()) {
  require_between("temperature", sampling_.temperature, 0, 1000);
  require_between("top_p", sampling_.top_p, 0, 1);
  require_between("min_p", sampling_.min_p, 0, 1);
  require_between("repetition_penalty", sampling_.repetition_penalty, 0.001, 1000);
  require_between("presence_penalty", options.presence_penalty, -1000, 1000);
  require_between("frequency_penalty", options.frequency_penalty, -1000, 1000);
  require_between("log_probabilities", static_cast<double>(options.log_probabilities.value_or(0)),
                  0, 256);
}

bool Sampler::penalizes() const {
  return sampling_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0;
}

std::size_t Sampler::enough_candidates() const {
  constexpr std::size_t most = 1024;
  if (penalizes() || options_.logits_processor || options_.log_probabilities ||
      !configuration_.forced.empty() || !configuration_.suppressed.empty() ||
      !configuration_.suppressed_at_first.empty()) {
    return 0;
  }
  if (sampling_.temperature == 0) return 1;
  // A draw orders its candidates in another way if it has had to leave one out.
  return sampling_.top_k > 0 && sampling_.top_k < most ? sampling_.top_k + 1 : 0;
}

std::int64_t Sampler::pick(std::span<const float> scores) {
  const std::size_t best = likeliest(scores);
  return sampling_.temperature > 0 ? draw(scores, scores[best]) : static_cast<std::int64_t>(best);
}

std::int64_t Sampler::pick_candidate(const Logits& candidates) {
  std::vector<std::size_t> by_id(candidates.ids.size());
  std::iota(by_id.begin(), by_id.end(), 0);
  std::ranges::sort(by_id, {}, [&](std::size_t place) { return candidates.ids[place]; });
  scores_.clear();
  for (const std::size_t place : by_id) scores_.push_back(candidates.values[place]);
  return candidates.ids[by_id[pick(scores_)]];
}

TokenScores Sampler::choose(const Logits& given, const Ids& tokens) {
  const std::span<const float> logits = given.values;
  std::int64_t id = 0;
  if (const auto forced = configuration_.forced.find(tokens.size());
      forced != configuration_.forced.end() && forced->second >= 0 &&
      forced->second < std::ssize(logits)) {
    id = forced->second;
  } else {
    id = given.ids.empty() ? pick(adjusted(logits, tokens)) : pick_candidate(given);
  }
  ++choices_;
  return options_.log_probabilities ? scored(logits, id, *options_.log_probabilities)
                                    : TokenScores{{id}};
}

std::span<const float> Sampler::adjusted(std::span<const float> logits, const Ids& tokens) {
  const bool holds_back = choices_ == 0 && !configuration_.suppressed_at_first.empty();
  if (!penalizes() && !holds_back && configuration_.suppressed.empty() &&
      !options_.logits_processor)
    return logits;
  scores_.assign(logits.begin(), logits.end());
  const auto rule_out = [&](const Ids& ids) {
    for (const std::size_t id : ids) {
      if (id < scores_.size()) scores_[id] = ruled_out;
    }
  };
  if (penalizes()) penalize(tokens);
  rule_out(configuration_.suppressed);
  if (holds_back) rule_out(configuration_.suppressed_at_first);
  if (options_.logits_processor) options_.logits_processor(tokens, scores_);
  return scores_;
}

void Sampler::penalize(const Ids& tokens) {
  for (; counted_ < tokens.size(); ++counted_)
    counts_[tokens[counted_]] += counted_ + choices_ >= tokens.size() ? 1 : 0;
  const auto penalty = static_cast<float>(sampling_.repetition_penalty);
  for (const auto& [id, count] : counts_) {
    if (id >= std::ssize(scores_)) continue;
    float& score = scores_[id];
    score = score < 0 ? score * penalty : score / penalty;
    if (count > 0)
      score -= static_cast<float>(options_.presence_penalty + count * options_.frequency_penalty);
  }
}

std::int64_t Sampler::draw(std::span<const float> logits, float highest) {
  // A million tokens below this share of the highest probability would not be drawn in a million
  // draws.
  constexpr double least_share = 1e-12;
  const double temperature = sampling_.temperature;
  const auto floor =
      std::min(static_cast<float>(highest + temperature * std::log(least_share)), highest);
  std::vector<Candidate> all =
      candidates(logits, floor, sampling_.top_k > 0 ? sampling_.top_k : logits.size());
  for (Candidate& each : all)
    each.score = std::exp(static_cast<float>((each.score - highest) / temperature));
  if (sampling_.top_p < 1) keep_nucleus(all, sampling_.top_p * total_of(all));
  std::erase_if(all, [&](const Candidate& each) { return each.score < sampling_.min_p; });

  // The standard's distributions differ between libraries, and a seed must not.
  double rest = static_cast<double>(random_() >> 11) * 0x1p-53 * total_of(all);
  for (const Candidate& each : all) {
    rest -= each.score;
    if (rest < 0) return each.id;
  }
  return all.back().id;
}

}  // namespace troupe::generation
