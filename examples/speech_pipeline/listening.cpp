#include "examples/speech_pipeline/listening.hpp"

#include <thread>

#include "examples/speech_pipeline/audio_file.hpp"
#include "examples/speech_pipeline/silero.hpp"

namespace examples {
namespace {

/// Each chunk has the end of the one before it in front.
void read_chunks(bool in_real_time, const troupe::Item& item, troupe::Emitter& out) {
  constexpr std::chrono::microseconds chunk_time(1'000'000 * silero::chunk_size / silero::rate);
  auto due = std::chrono::steady_clock::now();
  std::vector<float> window(silero::context_size);
  const auto emit = [&](std::span<const float> chunk) {
    if (in_real_time) std::this_thread::sleep_until(due += chunk_time);
    window.erase(window.begin(), window.end() - silero::context_size);
    window.insert(window.end(), chunk.begin(), chunk.end());
    out.emit({{"chunk", troupe::Tensor::of<float>({1, std::ssize(window)}, window)}});
  };
  read_audio(item["path"].item<std::string>(), silero::rate, silero::chunk_size, emit);
}

}  // namespace

std::vector<troupe::Stage> listening_stages(const std::string& vad, bool in_real_time) {
  // The detector's state is kept for each stream, and the chunks of all streams are batched.
  const troupe::stages::Infer detect{
      .model = vad.empty() ? silero::fetch() : std::filesystem::path(vad),
      .constants = {{"sr", troupe::Tensor::scalar<std::int64_t>(silero::rate)}},
      .feedback = {{.output = "stateN", .input = "state"}},
      .batching = {.max_size = 64, .axes = {{"state", 1}, {"stateN", 1}}},
      .fields = {{"input", "chunk"}, {"output", "speech"}},
      .keep = {"chunk"},
  };
  const troupe::stages::Expand read{std::bind_front(read_chunks, in_real_time)};
  return {{.name = "read", .work = read, .blocks = true}, {.name = "detect", .work = detect}};
}

}  // namespace examples
