// Answers callers aloud. Each sound file is one caller, and is played in real time:
//
//     read -> detect speech (Silero VAD) -> gather utterances -> transcribe (Whisper)
//          -> answer (SmolLM2) -> spell (eSpeak NG) -> speak (Piper)
//
// All callers share each model, and nothing here batches them: the runtime does. A caller who
// speaks again cancels the answer, wherever it has got to.

#include <fmt/format.h>

#include <atomic>

#include "examples/common/program.hpp"
#include "examples/speech_pipeline/listening.hpp"
#include "examples/speech_pipeline/utterances.hpp"
#include "examples/speech_pipeline/whisper.hpp"
#include "examples/voice_assistant/call.hpp"
#include "examples/voice_assistant/llama.hpp"
#include "examples/voice_assistant/piper.hpp"

namespace {

using troupe::Item;
using troupe::Tensor;

struct Options {
  std::vector<std::string> files;
  std::filesystem::path output_dir = "replies";
  std::string whisper = "openai/whisper-tiny";
  std::string language = "en";
  std::string chat = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string voice = "en_US-ljspeech-medium";
  std::string vad;
  int threads = 0;
};

/// Gathers a caller's utterances, and interrupts the assistant as soon as one begins. Each gets the
/// number of its "turn".
class Turns final : public troupe::StreamProcessor, troupe::Emitter {
 public:
  explicit Turns(examples::Call& call) : call_(call) {}

  void process(const Item& item, troupe::Emitter& out) override {
    out_ = &out;
    const bool was_speaking = utterances_.has_speech();
    utterances_.process(item, *this);
    if (utterances_.has_speech() && !was_speaking) turn_ = call_.interrupt();
  }
  void flush(troupe::Emitter& out) override {
    out_ = &out;
    utterances_.flush(*this);
  }

 private:
  void emit(Item item) override {
    item.add("turn", Tensor::scalar(turn_));
    out_->emit(std::move(item));
  }

  examples::Call& call_;
  examples::Utterances utterances_;
  troupe::Emitter* out_ = nullptr;
  int turn_ = 0;
};

bool answer_callers(const Options& options) {
  const troupe::Runtime runtime({.threads = options.threads});
  const examples::Whisper whisper(runtime, options.whisper, options.language);
  const troupe::Generator chat = examples::load_chat_model(runtime, options.chat);
  const examples::Piper piper(options.voice);
  const troupe::Pipeline voice(runtime, piper.stages);
  create_directories(options.output_dir);

  std::map<std::string, std::shared_ptr<examples::Call>> calls;
  std::atomic<bool> all_passed = true;
  std::vector<troupe::Stage> stages = examples::listening_stages(options.vad, true);
  stages.push_back({"gather", troupe::stages::PerStream{[&](const std::string& caller) {
                      return std::make_unique<Turns>(*calls.at(caller));
                    }}});
  stages.push_back(whisper.stage());
  const troupe::Pipeline ears(runtime, stages);
  const auto hear = [&](const std::string& caller, const troupe::Delivery& delivery) {
    try {
      const Item& item = delivery.result.outputs();
      calls.at(caller)->hear(item["turn"].item<int>(), item["text"].item<std::string>());
    } catch (const troupe::Error& error) {
      std::cerr << fmt::format("error: {}: {}\n", caller, error.what());
      all_passed = false;
    }
  };

  const auto name_of = [](std::size_t index) { return fmt::format("call-{}", index + 1); };
  for (std::size_t index = 0; index < options.files.size(); ++index)
    calls[name_of(index)] =
        std::make_shared<examples::Call>(name_of(index), chat, voice, piper.rate);
  for (std::size_t index = 0; index < options.files.size(); ++index) {
    ears.open(name_of(index), {.on_result = std::bind_front(hear, name_of(index))})
        .push({{"path", Tensor::scalar(options.files[index])}});
  }
  ears.close_and_wait();
  for (const auto& [name, call] : calls) call->hang_up(options.output_dir / (name + ".wav"));
  return all_passed;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Answers what is said in sound files, and writes each call's spoken replies.");
  app.option_defaults()->always_capture_default();
  app.add_option("FILE", options.files, "A caller's sound file, or - for a WAV on standard input")
      ->required();
  app.add_option("--output-dir", options.output_dir, "Where to write call-1.wav and so on");
  app.add_option("--whisper", options.whisper, "A Whisper on Hugging Face, or a folder with one");
  app.add_option("--language", options.language, "The code of the callers' language");
  app.add_option("--chat", options.chat, "A Llama on Hugging Face, or any exported folder");
  app.add_option("--voice", options.voice, "The name of a Piper voice, or its ONNX file");
  app.add_option("--vad", options.vad, "A silero_vad.onnx to use instead of fetching it");
  app.add_option("--threads", options.threads, "Compute threads, or 0 for all cores");
  return examples::run_program(app, argc, argv, [&] { return answer_callers(options); });
}
