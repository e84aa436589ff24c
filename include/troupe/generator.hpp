#pragma once

// Text from a language model, for many users at once. Link `troupe::text`.
//
//     troupe::Runtime runtime;
//     troupe::Generator generator(runtime, "SmolLM2-135M-Instruct/");
//     std::cout << generator.chat({{"user", "Why is the sky blue?"}}).wait().text;

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/chat.hpp"
#include "troupe/ops/sampling.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

namespace generation {
class Scheduler;
class Sequence;
}  // namespace generation

struct GeneratorOptions {
  CompileOptions compile{};
  /// The most tokens of a prompt and its reply. By default the model's configuration says.
  std::optional<std::size_t> context_length{};
  /// How many tokens of a prompt are read in one step, while other requests wait for their next
  /// token. Pieces get shorter further into a prompt, where attention costs more.
  std::size_t prompt_piece = 128;
  /// The most requests that run at once. Others wait, and past 65,536 of them are `overloaded`.
  std::size_t max_running = 256;
  /// In bytes, for the keys and values of running requests. By default, half of the runtime's
  /// limit, or of the workers'.
  std::optional<std::size_t> memory_limit{};
  /// In bytes, for those that are kept for later requests. By default a quarter of that limit,
  /// up to 1 GiB.
  std::optional<std::size_t> prefix_cache_limit{};
  /// To use in place of the folder's ONNX files. They need last only until the generator is made.
  const Graph* decoder = nullptr;
  const Graph* encoder = nullptr;
};

/// A request's functions are called on compute threads, one at a time. They may wait, but not for
/// their own reply. What one throws fails the request.
struct GenerateOptions {
  /// Gets the reply piece by piece, in whole characters of UTF-8.
  std::function<void(std::string_view text)> on_text{};
  /// Gets each token, before the text that it completes.
  std::function<void(const TokenScores& token)> on_token{};
  /// Without it, the reply may go on to the end of the context.
  std::optional<std::size_t> max_tokens{};

  // These five are by default as the model's configuration has them.

  /// With 0 it takes the likeliest token, which is called greedy.
  std::optional<double> temperature{};
  /// It samples among so many of the likeliest tokens, or with 0 among all.
  std::optional<std::size_t> top_k{};
  /// Of those, among the fewest whose probabilities add up to this.
  std::optional<double> top_p{};
  /// Of those, among the ones with at least this share of the highest probability.
  std::optional<double> min_p{};
  /// Above 1, it makes tokens of the prompt and the reply less likely, as in `transformers`.
  std::optional<double> repetition_penalty{};

  /// Taken from the logit of a token that is in the reply: once, and for each time that it is.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  /// Changes the logits after the penalties. `tokens` are all that the decoder has seen.
  std::function<void(std::span<const std::int64_t> tokens, std::span<float> logits)>
      logits_processor{};
  /// The same seed gives the same reply. Without one, it is random.
  std::optional<std::uint64_t> seed{};

  /// The text ends before the first of these. There may be 64, of up to 1,024 bytes.
  std::vector<std::string> stop{};
  /// Whether it goes on past the model's end-of-text tokens.
  bool ignore_end_tokens = false;
  /// If it is set, each token is scored, with so many of the likeliest; at most 256.
  std::optional<std::size_t> log_probabilities{};

  /// Requests that name the same scope reuse what was computed for each other's tokens. That shows
  /// in their timing, so give users who must not learn of each other different scopes.
  std::string scope{};
  /// As for a model's request.
  std::optional<std::chrono::nanoseconds> deadline{};
  /// For the chat template.
  ChatOptions chat{};
};

struct Prompt {
  /// What the decoder continues. If the model has an encoder, and there are no `encoder_inputs`,
  /// they go to the encoder instead.
  std::vector<std::int64_t> token_ids{};
  /// Such as Whisper's "input_features".
  Inputs encoder_inputs{};
};

enum class StopReason : std::uint8_t {
  end_token,
  stop_string,
  length,  ///< It reached `max_tokens`, or the end of the context.
};

/// As it is spelt above.
std::string_view to_string(StopReason reason) noexcept;

struct Generated {
  /// Without special tokens.
  std::string text;
  /// They include an end token, and those of a stop string.
  std::vector<std::int64_t> token_ids;
  std::vector<std::int64_t> prompt_token_ids;
  /// For each token, if `log_probabilities` was set.
  std::vector<TokenScores> scores;
  StopReason reason = StopReason::length;
  /// How many of the prompt's tokens did not have to be computed again.
  std::size_t reused_tokens = 0;
};

/// A reply that may not have ended yet. It goes on whether or not the handle is kept. Copies refer
/// to the same reply, and any thread may use them.
class Reply {
 public:
  /// Blocks until the reply ends, and returns it or throws its error.
  Generated wait() const;
  bool done() const;
  /// Calls `callback` once: here and now if the reply has ended, or else when it does.
  Reply then(std::function<void(const Reply&)> callback) const;
  /// Asks the reply to end with `cancelled`.
  void cancel() const;
  /// The text so far.
  std::string text() const;

 private:
  friend class Generator;
  Reply(std::weak_ptr<generation::Scheduler> scheduler,
        std::shared_ptr<generation::Sequence> sequence)
      : scheduler_(std::move(scheduler)), sequence_(std::move(sequence)) {}

  std::weak_ptr<generation::Scheduler> scheduler_;
  std::shared_ptr<generation::Sequence> sequence_;
};

/// A decoder in a loop, with its tokeniser and its chat template. Copies share it, and any number
/// of threads may use it at once. Their requests batch themselves.
class Generator {
 public:
  /// `folder` is what an exporter wrote: ONNX files, a configuration and a `tokenizer.json`.
  Generator(const Runtime& runtime, const std::filesystem::path& folder,
            const GeneratorOptions& options = {});

  // These start a request and return. They throw if they can tell at once that it is faulty.

  /// The assistant's answer to these messages.
  Reply chat(const std::vector<ChatMessage>& messages, GenerateOptions options = {}) const;
  /// What follows this text, with no template. Special tokens in it count.
  Reply complete(std::string_view text, GenerateOptions options = {}) const;
  Reply generate(Prompt prompt, GenerateOptions options = {}) const;

  const Tokenizer& tokenizer() const;
  /// Throws if the folder has none that Troupe can read.
  const ChatTemplate& chat_template() const;
  std::size_t context_length() const;
  bool has_encoder() const;
  /// The compiled loop, to inspect or to observe.
  const Model& model() const;

 private:
  friend class Conversation;
  struct Parts;

  /// `scope` is as the prefix cache knows it. `continues` says whether the reply's text goes on
  /// from the prompt's.
  Reply start(Prompt prompt, GenerateOptions options, std::string scope, bool continues) const;

  std::shared_ptr<const Parts> parts_;
};

/// A chat that remembers its messages, and computes each of them once. One thread at a time may use
/// it.
///
///     troupe::Conversation talk(generator, {{"system", "Answer briefly."}});
///     talk.say("Why is the sky blue?").wait();
///     talk.say("And at sunset?").wait();
class Conversation {
 public:
  explicit Conversation(Generator generator, std::vector<ChatMessage> messages = {});
  Conversation(Conversation&&) noexcept = default;
  Conversation& operator=(Conversation&&) = delete;
  /// Frees what was kept for its next turn.
  ~Conversation();

  /// Adds a message of the user's, and starts the answer. If the last answer has not ended, it is
  /// cancelled, and stays in the conversation as far as it came. If this throws, nothing changes.
  Reply say(std::string text, GenerateOptions options = {});
  /// They end with the last answer, as far as it has come.
  std::vector<ChatMessage> messages() const;

 private:
  Generator generator_;
  std::string scope_;
  std::vector<ChatMessage> messages_;
  std::optional<Reply> answer_;
};

}  // namespace troupe
