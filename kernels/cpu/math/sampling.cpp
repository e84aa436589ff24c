#include "troupe/ops/sampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/registry.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

constexpr float ruled_out = -std::numeric_limits<float>::infinity();

void require_between(std::string_view name, double value, double least, double most) {
  require(value >= least && value <= most, "{} is {}, but must be from {} to {}", name, value,
          least, most);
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
    fail(ErrorCode::not_finite, "no token can be chosen, since the highest logit is not finite");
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

void penalize(std::span<float> scores, std::span<const std::int64_t> tokens,
              const Sampling& sampling) {
  // For each token that has come, one more than how often it is in the reply.
  std::vector<int> counts(scores.size());
  for (std::size_t place = 0; const std::size_t id : tokens) {
    const bool is_in_reply = place++ + sampling.reply_length >= tokens.size();
    if (id < counts.size()) counts[id] = std::max(counts[id], 1) + (is_in_reply ? 1 : 0);
  }
  const auto penalty = static_cast<float>(sampling.repetition_penalty);
  for (const std::size_t id : tokens) {
    const int count = id < counts.size() ? std::exchange(counts[id], 0) - 1 : -1;
    if (count < 0) continue;
    float& score = scores[id];
    score = score < 0 ? score * penalty : score / penalty;
    if (count > 0)
      score -= static_cast<float>(sampling.presence_penalty + count * sampling.frequency_penalty);
  }
}

std::int64_t pick(std::span<const float> logits, const Sampling& sampling) {
  const std::size_t best = likeliest(logits);
  const double temperature = sampling.temperature;
  if (temperature == 0) return static_cast<std::int64_t>(best);
  // A million tokens below this share of the highest probability would not be drawn in a million
  // draws.
  constexpr double least_share = 1e-12;
  const float highest = logits[best];
  const auto floor =
      std::min(static_cast<float>(highest + temperature * std::log(least_share)), highest);
  std::vector<Candidate> all =
      candidates(logits, floor, sampling.top_k > 0 ? sampling.top_k : logits.size());
  for (Candidate& each : all)
    each.score = std::exp(static_cast<float>((each.score - highest) / temperature));
  if (sampling.top_p < 1) keep_nucleus(all, sampling.top_p * total_of(all));
  std::erase_if(all, [&](const Candidate& each) { return each.score < sampling.min_p; });

  double rest = sampling.draw * total_of(all);
  for (const Candidate& each : all) {
    rest -= each.score;
    if (rest < 0) return each.id;
  }
  return all.back().id;
}

/// The inverse of `Sampling::to_tensor`.
Sampling sampling_from(std::span<const double> numbers) {
  const auto next = [&] {
    require(!numbers.empty(), "the settings end too soon");
    return std::exchange(numbers, numbers.subspan(1)).front();
  };
  const auto next_whole = [&] {
    return static_cast<std::int64_t>(std::fmin(std::fmax(next(), -1), 0x1p53));
  };
  Sampling sampling;
  for (double* const setting :
       {&sampling.temperature, &sampling.top_p, &sampling.min_p, &sampling.repetition_penalty,
        &sampling.presence_penalty, &sampling.frequency_penalty, &sampling.draw}) {
    *setting = next();
  }
  sampling.top_k = next_whole();
  sampling.reply_length = next_whole();
  if (const std::int64_t others = next_whole(); others >= 0) sampling.log_probabilities = others;
  if (const std::int64_t forced = next_whole(); forced >= 0) sampling.forced = forced;
  while (!numbers.empty()) sampling.ruled_out.push_back(next_whole());
  return sampling;
}

void sample(kernels::Call& call) {
  std::vector<ScoredToken> all;
  if (const auto settings = call.input(2).values<double>(); !settings.empty()) {
    TokenScores scores =
        choose_token(call.input(0).values<float>(), call.input(1).values<std::int64_t>(),
                     sampling_from(settings));
    all = std::move(scores.likeliest);
    all.insert(all.begin(), scores.chosen);
  }
  const Tensor ids = call.context().allocate(DType::int64, {std::ssize(all)});
  const Tensor scores = call.context().allocate(DType::float32, {std::ssize(all)});
  std::ranges::transform(all, data_of<std::int64_t>(ids), &ScoredToken::id);
  std::ranges::transform(all, data_of<float>(scores), &ScoredToken::log_probability);
  call.set_output(0, ids);
  call.set_output(1, scores);
}

}  // namespace

void Sampling::check() const {
  require_between("temperature", temperature, 0, 1000);
  require_between("top_p", top_p, 0, 1);
  require_between("min_p", min_p, 0, 1);
  require_between("repetition_penalty", repetition_penalty, 0.001, 1000);
  require_between("presence_penalty", presence_penalty, -1000, 1000);
  require_between("frequency_penalty", frequency_penalty, -1000, 1000);
  require_between("log_probabilities", static_cast<double>(log_probabilities.value_or(0)), 0, 256);
  require_between("draw", draw, 0, 1);
}

bool Sampling::penalizes() const {
  return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
}

Tensor Sampling::to_tensor() const {
  std::vector<double> numbers{temperature,
                              top_p,
                              min_p,
                              repetition_penalty,
                              presence_penalty,
                              frequency_penalty,
                              draw,
                              static_cast<double>(top_k),
                              static_cast<double>(reply_length),
                              log_probabilities ? static_cast<double>(*log_probabilities) : -1,
                              static_cast<double>(forced.value_or(-1))};
  for (const std::int64_t id : ruled_out) numbers.push_back(static_cast<double>(id));
  return Tensor::of<double>({std::ssize(numbers)}, numbers);
}

TokenScores choose_token(std::span<const float> logits, std::span<const std::int64_t> tokens,
                         const Sampling& sampling,
                         const std::function<void(std::span<float>)>& process) {
  sampling.check();
  std::int64_t id = sampling.forced.value_or(-1);
  if (id < 0 || id >= std::ssize(logits)) {
    std::vector<float> scores;
    if (sampling.penalizes() || !sampling.ruled_out.empty() || process)
      scores.assign(logits.begin(), logits.end());
    if (sampling.penalizes()) penalize(scores, tokens, sampling);
    for (const std::size_t each : sampling.ruled_out) {
      if (each < scores.size()) scores[each] = ruled_out;
    }
    if (process) process(scores);
    id = pick(scores.empty() ? logits : scores, sampling);
  }
  return sampling.log_probabilities ? scored(logits, id, *sampling.log_probabilities)
                                    : TokenScores{{id}};
}

void kernels::cpu::add_sampling_kernel(KernelRegistry& registry) {
  registry.add<ops::Sample>(sample);
}

}  // namespace troupe
