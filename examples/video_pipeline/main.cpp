// Finds the objects in several videos at once, classifies each, and writes copies with them marked.
// With --live it plays the files as if they were cameras, and works on the newest frame of each.
//
//     video_pipeline door.mp4 yard.mp4 --live

#include <fmt/format.h>

#include <deque>
#include <iostream>
#include <set>
#include <thread>

#include "examples/common/program.hpp"
#include "examples/video_pipeline/stages.hpp"
#include "examples/video_pipeline/video_writer.hpp"

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct Options {
  std::vector<fs::path> videos;
  fs::path folder = "annotated";
  examples::VideoSettings settings;
  int threads = 0;
  fs::path trace;
  bool draws = false;
};

/// One video, from its file through a stream of the pipeline into another file.
class Source {
 public:
  Source(const fs::path& input, const fs::path& output) try
      : input_(input), reader_(input_), writer_(output, reader_.frame_rate()) {
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: {}", input.string(), error.what()));
  }

  void play(const troupe::Pipeline& pipeline, const std::string& key, bool is_live) {
    const troupe::PipelineStream stream =
        pipeline.open(key, {.on_result = std::bind_front(&Source::take, this)});
    try {
      start_ = Clock::now();
      while (const std::optional<examples::VideoFrame> frame = reader_.next()) {
        if (is_live) std::this_thread::sleep_until(start_ + frame->time);
        stream.push_at(frame->time, {{"pixels", frame->pixels}});
      }
    } catch (const std::exception& error) {
      stream.drain();
      note_failure(error);
    }
    stream.close();
    stream.wait();
  }

  /// Returns whether all went well.
  bool finish(bool is_live) {
    writer_.finish();
    fmt::print("{}: {} frames with {} objects", input_.string(), frames_, objects_);
    if (is_live) fmt::print(", {} dropped, the oldest result {:.0f} ms", dropped_, oldest_ / 1.0ms);
    fmt::print("\n");
    return !has_failed_ && frames_ > 0;
  }

 private:
  void take(const troupe::Delivery& delivery) try {
    if (!delivery.result.ok() && delivery.result.error().code() == troupe::ErrorCode::dropped) {
      ++dropped_;
      return;
    }
    const troupe::Item& frame = delivery.result.outputs();
    const troupe::Timestamp time = delivery.timestamp.value_or(0s);
    oldest_ = std::max(oldest_, Clock::now() - start_ - time);
    writer_.write({time, frame["pixels"]});
    objects_ += frame["objects"].item<std::int64_t>();
    ++frames_;
  } catch (const std::exception& error) {
    note_failure(error);
  }

  void note_failure(const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      fmt::println(stderr, "error: {}: {}", input_.string(), error.what());
  }

  const fs::path input_;
  examples::VideoReader reader_;
  examples::VideoWriter writer_;
  Clock::time_point start_;
  Clock::duration oldest_{};
  std::int64_t frames_ = 0;
  std::int64_t dropped_ = 0;
  std::int64_t objects_ = 0;
  bool has_failed_ = false;
};

/// A name that no file has, so that nothing is overwritten.
fs::path unused_name(const fs::path& folder, const fs::path& video, std::set<fs::path>& taken) {
  fs::path name = folder / (video.stem().string() + ".mp4");
  for (int copy = 2; exists(name) || !taken.insert(name).second; ++copy) {
    name = folder / fmt::format("{}-{}.mp4", video.stem().string(), copy);
  }
  return name;
}

bool annotate_videos(const Options& options) {
  av_log_set_level(AV_LOG_ERROR);
  std::deque<Source> sources;
  std::set<fs::path> taken;
  for (const fs::path& video : options.videos)
    sources.emplace_back(video, unused_name(options.folder, video, taken));
  const troupe::Runtime runtime({.threads = options.threads});
  const troupe::Pipeline pipeline(runtime, examples::video_stages(options.settings),
                                  {.results = {.capacity = 2}});
  if (options.draws) return static_cast<bool>(std::cout << to_dot(pipeline));
  create_directories(options.folder);
  const auto trace = std::make_shared<troupe::Trace>();
  if (!options.trace.empty()) runtime.attach(trace);

  const bool is_live = options.settings.is_live;
  const Clock::time_point start = Clock::now();
  {
    // Like a camera's driver, each source pushes from a thread of its own.
    std::vector<std::jthread> players;
    for (Source& source : sources) {
      players.emplace_back(&Source::play, &source, std::cref(pipeline),
                           std::to_string(players.size()), is_live);
    }
  }
  const Clock::duration time = Clock::now() - start;
  bool all_passed = true;
  for (Source& source : sources) all_passed = source.finish(is_live) && all_passed;
  for (const troupe::PathCounters& path : pipeline.path_counters()) {
    fmt::println(
        "{} results in {:.1f} s; from push to result, median {:.0f} ms and longest {:.0f} ms",
        path.delivered, time / 1.0s, path.latency.p50 / 1.0ms, path.latency.max / 1.0ms);
  }
  if (!options.trace.empty()) trace->write(options.trace);
  return all_passed;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  examples::VideoSettings& settings = options.settings;
  CLI::App app("Writes copies of videos with the objects in them marked.");
  app.option_defaults()->always_capture_default();
  app.add_option("VIDEO", options.videos, "In any format that FFmpeg reads")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--output-dir", options.folder, "Where to write them");
  app.add_flag("--live", settings.is_live,
               "Play them at their own speed, and drop the frames that would have to wait");
  app.add_option("--every", settings.every, "Detect in one frame in N, and keep the boxes between")
      ->check(CLI::PositiveNumber);
  app.add_option("--size", settings.size, "The longer side of a frame for the detector")
      ->check(CLI::Range(64, 2048));
  app.add_option("--threshold", settings.threshold, "The least score of an object")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--detector", settings.detector, "A DETR on Hugging Face, or a folder with one");
  app.add_option("--classifier", settings.classifier, "The same for a ResNet");
  app.add_option("--device", settings.device, "Where to run: cpu, cuda or cuda:N");
  app.add_option("--threads", options.threads, "Compute threads, or 0 for all cores");
  app.add_option("--trace", options.trace, "Write a timeline for Perfetto");
  app.add_flag("--dot", options.draws, "Only draw the pipeline, for Graphviz");
  return examples::run_program(app, argc, argv, [&] { return annotate_videos(options); });
}
