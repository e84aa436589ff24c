#include <catch2/catch_approx.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <numbers>
#include <sndfile.hh>

#include "examples/speech_pipeline/audio_file.hpp"
#include "examples/speech_pipeline/utterances.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Spans = std::vector<std::pair<long, long>>;

double tone(double seconds) { return 0.25 * std::sin(2 * std::numbers::pi * 440 * seconds); }

std::vector<float> samples_of(const std::filesystem::path& path) {
  std::vector<float> samples;
  examples::read_audio(path, 16'000, 512, [&](std::span<const float> piece) {
    samples.insert(samples.end(), piece.begin(), piece.end());
  });
  return samples;
}

/// The first and the end chunk of each utterance, given runs of chunks with one chance of speech.
Spans utterances_in(std::initializer_list<std::pair<int, float>> runs) {
  struct Collector final : Emitter {
    void emit(Item item) override {
      const auto chunk_at = [&](const char* field) {
        return std::lround(item[field].item<double>() / 0.032);
      };
      spans.emplace_back(chunk_at("start"), chunk_at("end"));
      CHECK(item["samples"].size() == 512 * (chunk_at("end") - chunk_at("start")));
    }
    Spans spans;
  } out;
  examples::Utterances utterances;
  for (const auto& [count, speech] : runs) {
    const Item item{{"chunk", Tensor::zeros(DType::float32, {1, 576})},
                    {"speech", floats({speech})}};
    for (int chunk = 0; chunk < count; ++chunk) utterances.process(item, out);
  }
  utterances.flush(out);
  return out.spans;
}

}  // namespace

TEST_CASE("Sound of any rate, width and number of channels is read alike", "[examples]") {
  const auto [rate, width, channels] =
      GENERATE(table<int, int, int>({{16'000, SF_FORMAT_PCM_16, 1},
                                     {8000, SF_FORMAT_PCM_U8, 1},
                                     {44'100, SF_FORMAT_PCM_24, 2},
                                     {96'000, SF_FORMAT_FLOAT, 3}}));
  const Scratch folder;
  const std::filesystem::path path = folder.write("tone.wav", "");
  // One second, all of it in the last channel.
  std::vector<double> frames(static_cast<std::size_t>(rate) * channels);
  for (int frame = 0; frame < rate; ++frame) {
    frames[frame * channels + channels - 1] = channels * tone(1.0 * frame / rate);
  }
  SndfileHandle(path.string(), SFM_WRITE, SF_FORMAT_WAV | width, channels, rate)
      .writef(frames.data(), rate);

  const std::vector<float> samples = samples_of(path);
  REQUIRE(samples.size() == 16'384);
  for (const int at : {500, 8003, 15'510}) {
    CHECK(samples[at] == Catch::Approx(tone(at / 16e3)).margin(0.01));
  }
  CHECK(samples.back() == 0);
}

TEST_CASE("A file that is not sound is refused", "[examples]") {
  const Scratch folder;
  CHECK_THROWS_WITH(samples_of(folder.write("notes.wav", "These are only some notes.")),
                    Catch::Matchers::ContainsSubstring("cannot read it as sound"));
}

TEST_CASE("Utterances end at pauses, at 30 seconds and at the end of the stream", "[examples]") {
  // A margin is 6 chunks, a pause 12, and 30 seconds 937.
  CHECK(utterances_in({{20, 0}, {30, 1}, {11, 0}, {9, 1}, {30, 0}, {10, 1}}) ==
        Spans{{14, 76}, {94, 110}});
  CHECK(utterances_in({{20, 0}, {2, 1}, {20, 0}}).empty());
  CHECK(utterances_in({{800, 1}, {1, 0.4F}, {400, 1}}) == Spans{{0, 800}, {800, 1201}});
}

}  // namespace troupe::test
