#include "examples/voice_assistant/call.hpp"

#include <fmt/format.h>

#include <iostream>
#include <sndfile.hh>

namespace examples {
namespace {

constexpr const char* instructions =
    "You are a voice assistant. Answer in one or two short sentences.";

/// Gathers text into sentences, so that the first can be spoken while the rest are written.
class Sentences {
 public:
  explicit Sentences(std::function<void(const std::string&)> take) : take_(std::move(take)) {}

  void add(std::string_view text) {
    for (const char byte : text) {
      const bool is_space = static_cast<unsigned char>(byte) <= ' ';
      if (is_space &&
          (byte == '\n' || text_.ends_with('.') || text_.ends_with('?') || text_.ends_with('!')))
        flush();
      if (!is_space || !text_.empty()) text_ += is_space ? ' ' : byte;
    }
  }
  void flush() {
    if (!text_.empty()) take_(std::exchange(text_, {}));
  }

 private:
  std::function<void(const std::string&)> take_;
  std::string text_;
};

}  // namespace

Call::Call(std::string name, const troupe::Generator& chat, const troupe::Pipeline& voice, int rate)
    : name_(std::move(name)),
      voice_(voice),
      rate_(rate),
      conversation_(chat, {{"system", instructions}}) {}

int Call::interrupt() {
  std::unique_lock lock(mutex_);
  const int turn = ++turn_;
  const auto reply = std::exchange(reply_, {});
  const auto speech = std::exchange(speech_, {});
  const bool was_answering = recording_.size() > now() || (speech && speech->is_open());
  recording_.resize(std::min(recording_.size(), now()));
  lock.unlock();
  if (reply) reply->cancel();
  if (speech) speech->cancel();
  if (was_answering) log("assistant", "(interrupted)");
  return turn;
}

void Call::hear(int turn, const std::string& text) {
  if (!text.empty()) log("caller", text);
  unanswered_ += (unanswered_.empty() || text.empty() ? "" : " ") + text;
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  if (turn != turn_ || unanswered_.empty()) return;
  // Each answer is a stream of its own, so that it can be cancelled as a whole.
  const troupe::PipelineStream speech =
      speech_.emplace(voice_.open(fmt::format("{} {}", name_, ++answers_),
                                  {.on_result = std::bind_front(&Call::play, self, turn)}));
  lock.unlock();

  const auto sentences = std::make_shared<Sentences>([self, speech](const std::string& sentence) {
    speech.push({{"sentence", troupe::Tensor::scalar(sentence)}});
    self->log("assistant", sentence);
  });
  std::optional<troupe::Reply> reply;
  try {
    reply = conversation_.say(std::exchange(unanswered_, {}),
                              {.on_text = std::bind_front(&Sentences::add, sentences),
                               .max_tokens = 100,
                               .repetition_penalty = 1.1});
  } catch (const troupe::Error&) {
    speech.close();
    throw;
  }
  reply->then([self, speech, sentences](const troupe::Reply& ended) {
    try {
      ended.wait();
      sentences->flush();
    } catch (const troupe::Error& error) {
      if (speech.is_open() && error.code() != troupe::ErrorCode::cancelled)
        self->log("error", error.what());
    }
    speech.close();
  });
  lock.lock();
  if (turn == turn_) reply_ = reply;
}

void Call::play(int turn, const troupe::Delivery& delivery) {
  const std::scoped_lock lock(mutex_);
  if (turn != turn_) return;
  if (!delivery.result.ok()) return log("error", delivery.result.error().what());
  recording_.resize(std::max(recording_.size(), now()));
  std::ranges::copy(delivery.result.outputs()["samples"].values<float>(),
                    std::back_inserter(recording_));
}

void Call::hang_up(const std::filesystem::path& recording) {
  std::unique_lock lock(mutex_);
  const auto speech = std::exchange(speech_, {});
  lock.unlock();
  if (speech) speech->wait();
  lock.lock();
  SndfileHandle file(recording.string(), SFM_WRITE, SF_FORMAT_WAV | SF_FORMAT_PCM_16, 1, rate_);
  file.command(SFC_SET_CLIPPING, nullptr, SF_TRUE);
  if (file.error() != 0 ||
      file.write(recording_.data(), std::ssize(recording_)) != std::ssize(recording_))
    throw std::runtime_error(
        fmt::format("cannot write {}: {}", recording.string(), file.strError()));
}

std::size_t Call::now() const {
  return (std::chrono::steady_clock::now() - start_) * rate_ / std::chrono::seconds(1);
}

void Call::log(std::string_view speaker, std::string_view text) const {
  (speaker == "error" ? std::cerr : std::cout)
      << fmt::format("{} [{:.2f}] {}: {}\n", name_, static_cast<double>(now()) / rate_, speaker,
                     text)
      << std::flush;
}

}  // namespace examples
