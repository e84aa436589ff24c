#pragma once

#include "serving/protocols/call.hpp"
#include "serving/protocols/openai_requests.hpp"

namespace troupe::serving {

/// Generates the replies that a call asks for, and answers it with them, whole or as events.
class Completion : public std::enable_shared_from_this<Completion> {
 public:
  /// The call keeps the generator.
  Completion(std::shared_ptr<Call> call, const Generator& generator,
             const CompletionRequest& request);

  /// If it throws, the replies that it has started are cancelled.
  void start(const CompletionRequest& request);

 private:
  /// One reply. Only that reply's callbacks use it, until all have ended.
  struct Choice {
    /// Until its first token.
    std::shared_ptr<const void> waiting{};
    bool has_spoken = false;
    /// Those that have not been sent, and the characters of those that have.
    std::vector<TokenScores> scores{};
    std::size_t characters = 0;
    json::object whole{};
  };

  GenerateOptions options_for(const CompletionRequest& request, std::size_t index);
  void note_token(std::size_t index, const TokenScores& token);
  void conclude(std::size_t index, const Reply& reply);
  void cancel();
  void answer();

  /// `reason` is null unless this is the last of the choice.
  json::object describe(std::size_t index, std::string_view text, const json::value& reason);
  json::object envelope(json::array choices) const;
  json::object take_scores(Choice& choice) const;
  std::string text_of(std::int64_t token) const;
  json::object describe(const ScoredToken& token) const;

  const std::shared_ptr<Call> call_;
  const Generator& generator_;
  const bool is_chat_;
  const bool streams_;
  const bool streams_usage_;
  const bool has_scores_;
  const std::size_t replies_each_;
  const std::string id_;
  const std::int64_t created_;
  /// Any token before another, so that the other keeps a leading space.
  const std::vector<std::int64_t> context_;
  std::vector<Choice> choices_;

  std::mutex mutex_;
  std::vector<Reply> replies_;
  bool is_cancelled_ = false;
  std::size_t ended_ = 0;
  std::size_t prompt_tokens_ = 0;
  std::size_t cached_tokens_ = 0;
  std::size_t generated_tokens_ = 0;
};

}  // namespace troupe::serving
