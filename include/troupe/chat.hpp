#pragma once

// A conversation as the text that a model was trained to continue. Link `troupe::text`.
//
//     const troupe::ChatTemplate layout("SmolLM2-135M-Instruct/");
//     std::string prompt = layout.render({{"user", "Why is the sky blue?"}}).text;

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/tokenizer.hpp"

namespace troupe {

struct ChatMessage {
  /// Such as "system", "user" or "assistant". It may have only letters, digits, '_' and '-'.
  std::string role;
  std::string content;
  /// A JSON object with other members of the message, such as "tool_calls".
  std::string extra{};
};

struct ChatOptions {
  /// Whether to end with the start of the assistant's turn.
  bool add_generation_prompt = true;
  /// A JSON object with variables for the template, such as "tools" or "enable_thinking".
  std::string variables{};
};

struct RenderedChat {
  /// The ids. Text from a message or a variable stays text, even if it spells a special token.
  std::vector<std::int64_t> encode(const Tokenizer& tokenizer) const;

  std::string text;
  /// The parts of it that came from messages and variables.
  std::vector<TextRange> untrusted{};
};

/// A Jinja template, which renders as in Hugging Face's `transformers`. It never changes, so
/// several threads may use one at once.
class ChatTemplate {
 public:
  /// Reads a model's `chat_template.jinja`, or else the template in its `tokenizer_config.json`.
  explicit ChatTemplate(const std::filesystem::path& folder);
  /// `special_tokens` are the variables such as "bos_token".
  static ChatTemplate parse(std::string_view source,
                            const std::map<std::string, std::string>& special_tokens = {});

  /// Throws `invalid_argument` if the template refuses the messages, or passes a limit of steps,
  /// depth or size. Throws `unsupported` with the name of any construct that Troupe lacks.
  RenderedChat render(const std::vector<ChatMessage>& messages,
                      const ChatOptions& options = {}) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace troupe
