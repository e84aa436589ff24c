#pragma once

#include <mutex>

#include "generation/sampler.hpp"
#include "generation/text_stream.hpp"

namespace troupe::generation {

using Clock = std::chrono::steady_clock;

/// One request: its tokens so far, and how it ends. It may take several runs of the decoding loop,
/// which come one after another.
class Sequence {
 public:
  struct Start {
    /// The decoder's first tokens, and what the user is told that the prompt was.
    Ids tokens;
    Ids prompt;
    Inputs encoder_inputs;
    /// As the prefix cache knows it.
    std::string scope;
    /// As in `GeneratorOptions`.
    std::size_t prompt_piece;
  };

  Sequence(std::shared_ptr<const Configuration> configuration, Start start, GenerateOptions options,
           Detokenizer detokenizer);

  // For the run that is under way, or between runs.

  /// Has the decoder go on after its first `length` tokens, and returns the tokens of that step.
  Ids resume(std::size_t length);
  /// Takes the logits after a step, and returns the tokens of the next, or none if it is complete.
  Ids advance(const Logits& logits);
  std::size_t enough_candidates() const { return sampler_.enough_candidates(); }
  /// Whether only this process can choose its tokens.
  bool needs_logits() const { return options_.logits_processor != nullptr; }
  /// How a worker is to choose the token after the step under way. Nothing if none is to.
  std::optional<Sampling> sampling() const;
  /// Whether it needs no more runs, and so can `end` without an error of the loop's.
  bool is_complete() const { return is_complete_; }
  const Ids& tokens() const { return start_.tokens; }
  /// How many of them the decoder has seen.
  std::size_t length() const { return length_; }
  const Inputs& encoder_inputs() const { return start_.encoder_inputs; }
  const std::string& scope() const { return start_.scope; }
  /// Call once. It runs the callbacks of the reply. `error` counts only if it is not complete.
  void end(const Error& error);

  // For any thread.

  /// The most tokens that the decoder may come to see.
  std::size_t longest() const { return longest_; }
  const std::optional<Clock::time_point>& deadline() const { return deadline_; }
  const Event& ended() const { return ended_; }
  Generated wait() const;
  std::string text() const;

  /// What the scheduler knows of it, under the scheduler's lock.
  struct Standing {
    /// For how many tokens it has memory.
    std::size_t reserved = 0;
    /// Which admission started its run, if nothing else held memory then.
    std::optional<std::uint64_t> alone_since{};
    std::optional<Pending> run{};
    bool is_cancelled = false;
    /// How often workers have lost its caches since it had `tokens_at_loss` tokens.
    int losses = 0;
    std::size_t tokens_at_loss = 0;
  } standing;

 private:
  Ids next_piece();
  void add_token(const Logits& logits);
  void add_text(const std::string& text);

  const std::shared_ptr<const Configuration> configuration_;
  Start start_;
  GenerateOptions options_;
  std::size_t longest_;
  std::optional<Clock::time_point> deadline_;
  Sampler sampler_;
  TextStream stream_;
  std::size_t length_ = 0;
  /// Where the tokens of the step under way end.
  std::size_t step_end_ = 0;
  bool is_complete_ = false;

  /// It guards the text until the end.
  mutable std::mutex mutex_;
  Generated result_;
  std::optional<Error> error_;
  Event ended_;
};

}  // namespace troupe::generation
