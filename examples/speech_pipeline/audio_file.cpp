#include "examples/speech_pipeline/audio_file.hpp"

#include <soxr.h>

#include <cmath>
#include <memory>
#include <mutex>
#include <numeric>
#include <sndfile.hh>
#include <vector>

namespace examples {
namespace {

constexpr int lowest_rate = 1000;
constexpr int highest_rate = 768'000;

std::unique_ptr<SndfileHandle> open(const std::filesystem::path& path) {
  // libsndfile keeps the reason for a failed open in a global.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto file = std::make_unique<SndfileHandle>(path.string());
  if (file->error() != 0) {
    throw std::runtime_error(std::string("cannot read it as sound: ") + file->strError());
  }
  if (file->samplerate() < lowest_rate || file->samplerate() > highest_rate) {
    throw std::runtime_error("its rate is " + std::to_string(file->samplerate()) +
                             " Hz, but must be from 1 to 768 kHz");
  }
  return file;
}

/// What the resampler pulls its input from.
struct MonoSource {
  static constexpr std::size_t most_frames = 4096;

  static std::size_t pull(void* self, soxr_in_t* samples, std::size_t wanted) {
    auto& [file, frames] = *static_cast<MonoSource*>(self);
    const std::int64_t channels = file->channels();
    const sf_count_t count = file->readf(frames.data(), static_cast<sf_count_t>(wanted));
    for (sf_count_t frame = 0; frame < count; ++frame) {
      const auto first = frames.begin() + frame * channels;
      const float mean =
          std::accumulate(first, first + channels, 0.0F) / static_cast<float>(channels);
      frames[frame] = std::isfinite(mean) ? mean : 0;
    }
    *samples = frames.data();
    return count;
  }

  std::unique_ptr<SndfileHandle> file;
  std::vector<float> frames = std::vector<float>(most_frames * file->channels());
};

}  // namespace

void read_audio(const std::filesystem::path& path, int rate, std::size_t size,
                const std::function<void(std::span<const float>)>& take) {
  MonoSource source{open(path)};
  soxr_error_t error = nullptr;
  const std::unique_ptr<soxr, void (*)(soxr_t)> resampler(
      soxr_create(source.file->samplerate(), rate, 1, &error, nullptr, nullptr, nullptr),
      soxr_delete);
  if (error != nullptr) throw std::runtime_error(error);
  soxr_set_input_fn(resampler.get(), MonoSource::pull, &source, MonoSource::most_frames);

  std::vector<float> piece(size);
  while (const std::size_t count = soxr_output(resampler.get(), piece.data(), size)) {
    std::ranges::fill(std::span(piece).subspan(count), 0);
    take(piece);
  }
  if (source.file->error() != 0) throw std::runtime_error(source.file->strError());
}

}  // namespace examples
