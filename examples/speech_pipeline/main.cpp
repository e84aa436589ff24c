// Transcribes recordings. Each file is a stream through four stages:
//
//     read -> detect speech (Silero VAD) -> gather utterances -> transcribe (Whisper)
//
// The files share each model, and are batched in it.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <iostream>

#include "examples/common/program.hpp"
#include "examples/speech_pipeline/listening.hpp"
#include "examples/speech_pipeline/utterances.hpp"
#include "examples/speech_pipeline/whisper.hpp"

namespace {

using troupe::Item;
using troupe::Tensor;

struct Options {
  std::vector<std::string> files;
  std::string model = "openai/whisper-tiny";
  std::string language;
  std::string vad;
  std::string device = "cpu";
  int threads = 0;
};

/// Returns whether every file could be transcribed.
bool transcribe_files(const Options& options) {
  const troupe::Runtime runtime({.threads = options.threads});
  const examples::Whisper whisper(runtime, options.model, options.language,
                                  troupe::Device::parse(options.device));
  std::atomic<bool> all_passed = true;
  const auto show = [&](const std::string& file, const troupe::Delivery& delivery) {
    if (!delivery.result.ok()) {
      std::cerr << fmt::format("error: {}: {}\n", file, delivery.result.error().what());
      all_passed = false;
      return;
    }
    const Item& item = delivery.result.outputs();
    std::cout << fmt::format("{} [{:.2f} - {:.2f}] {}\n", file, item["start"].item<double>(),
                             item["end"].item<double>(), item["text"].item<std::string>())
              << std::flush;
  };

  std::vector<troupe::Stage> stages = examples::listening_stages(options.vad, false);
  stages.push_back({"gather", troupe::stages::PerStream{[](const std::string& /*key*/) {
                      return std::make_unique<examples::Utterances>();
                    }}});
  stages.push_back(whisper.stage());
  const troupe::Pipeline pipeline(runtime, stages);
  for (std::size_t key = 0; const std::string& file : options.files) {
    const troupe::PipelineStream stream =
        pipeline.open(std::to_string(key++), {.on_result = std::bind_front(show, file)});
    stream.push({{"path", Tensor::scalar(file)}});
  }
  // Closing flushes each stage, so an utterance that runs to the end of its file is not lost.
  pipeline.close_and_wait();
  return all_passed;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Prints a line for each utterance in sound files, with its times in seconds.");
  app.option_defaults()->always_capture_default();
  app.add_option("FILE", options.files, "WAV, FLAC, Ogg or another format that libsndfile reads")
      ->required();
  app.add_option("--model", options.model, "A Whisper on Hugging Face, or a folder with one");
  app.add_option("--language", options.language, "A code such as en; by default the model tells");
  app.add_option("--vad", options.vad, "A silero_vad.onnx to use instead of fetching it");
  app.add_option("--device", options.device, "Where Whisper runs: cpu, cuda or cuda:N");
  app.add_option("--threads", options.threads, "Compute threads, or 0 for all cores");
  return examples::run_program(app, argc, argv, [&] { return transcribe_files(options); });
}
