#pragma once

// The requests of OpenAI's API. A decoder refuses any member that would not be honoured. What it
// returns points into the JSON.

#include <variant>

#include "serving/http/json.hpp"
#include "troupe/generator.hpp"

namespace troupe::serving {

struct CompletionRequest {
  using Prompt =
      std::variant<std::vector<ChatMessage>, std::string_view, std::vector<std::int64_t>>;

  static CompletionRequest decode_chat(const json::value& body);
  static CompletionRequest decode_plain(const json::value& body);

  std::string_view model{};
  std::vector<Prompt> prompts{};
  std::size_t replies_each = 1;
  /// Its scope is the client's own, within that of the client's key.
  GenerateOptions options{};
  std::map<std::int64_t, float> logit_bias{};
  bool streams = false;
  bool streams_usage = false;
};

struct EmbeddingRequest {
  static EmbeddingRequest decode(const json::value& body);

  std::string_view model{};
  std::vector<std::string_view> texts{};
  std::optional<std::int64_t> dimensions{};
  bool wants_base64 = false;
};

}  // namespace troupe::serving
