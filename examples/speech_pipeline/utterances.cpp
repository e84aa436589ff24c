#include "examples/speech_pipeline/utterances.hpp"

#include <algorithm>
#include <ranges>

#include "examples/speech_pipeline/silero.hpp"

namespace examples {
namespace {

using troupe::Tensor;

constexpr std::size_t chunks_in(double seconds) {
  return static_cast<std::size_t>(seconds * silero::rate / silero::chunk_size);
}

constexpr double seconds_in(std::size_t chunks) {
  return static_cast<double>(chunks * silero::chunk_size) / silero::rate;
}

/// Speech starts above one chance and stops below another, so that it does not flicker.
constexpr float starts_above = 0.5F;
constexpr float stops_below = 0.35F;
/// A pause this long ends an utterance.
constexpr std::size_t pause = chunks_in(0.4);
/// What is kept before and after the speech.
constexpr std::size_t margin = chunks_in(0.2);
/// Anything with less speech is a click or a cough.
constexpr std::ptrdiff_t least_speech = chunks_in(0.16);
/// Whisper hears no more at once.
constexpr std::size_t longest = chunks_in(30);

}  // namespace

void Utterances::process(const troupe::Item& item, troupe::Emitter& out) {
  const auto speech = item["speech"].item<float>();
  chunks_.push_back({item["chunk"], speech});
  is_speaking_ = is_speaking_ || speech > starts_above;
  silence_ = speech < stops_below ? silence_ + 1 : 0;

  if (!is_speaking_) {
    if (chunks_.size() > margin) forget_first(1);
  } else if (silence_ == pause) {
    flush(out);
  } else if (chunks_.size() == longest) {
    const auto quietest =
        std::ranges::min_element(chunks_ | std::views::drop(longest / 2), {}, &Chunk::speech);
    emit_first(quietest - chunks_.begin(), out);
  }
}

void Utterances::flush(troupe::Emitter& out) {
  if (!std::exchange(is_speaking_, false)) return;
  emit_first(chunks_.size() - std::min(chunks_.size(), std::max(silence_, margin) - margin), out);
}

bool Utterances::has_speech() const { return is_speaking_ && has_speech_in_first(chunks_.size()); }

bool Utterances::has_speech_in_first(std::size_t count) const {
  const auto is_speech = [](const Chunk& chunk) { return chunk.speech >= stops_below; };
  return std::ranges::count_if(chunks_ | std::views::take(count), is_speech) >= least_speech;
}

void Utterances::emit_first(std::size_t count, troupe::Emitter& out) {
  if (!has_speech_in_first(count)) return forget_first(count);

  std::vector<float> samples;
  for (const Chunk& chunk : chunks_ | std::views::take(count)) {
    std::ranges::copy(chunk.samples.values<float>().last(silero::chunk_size),
                      std::back_inserter(samples));
  }
  const std::size_t first = passed_;
  forget_first(count);
  out.emit({{"samples", Tensor::of<float>({std::ssize(samples)}, samples)},
            {"start", Tensor::scalar(seconds_in(first))},
            {"end", Tensor::scalar(seconds_in(passed_))}});
}

void Utterances::forget_first(std::size_t count) {
  chunks_.erase(chunks_.begin(), chunks_.begin() + static_cast<std::ptrdiff_t>(count));
  passed_ += count;
}

}  // namespace examples
