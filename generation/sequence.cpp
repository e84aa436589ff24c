#include "generation/sequence.hpp"

#include <algorithm>

#include "text/refuse.hpp"

namespace troupe::generation {

Sequence::Sequence(std::shared_ptr<const Configuration> configuration, Start start,
                   GenerateOptions options, Detokenizer detokenizer)
    : configuration_(std::move(configuration)),
      start_(std::move(start)),
      options_(std::move(options)),
      longest_(configuration_->context_length),
      sampler_(*configuration_, options_),
      stream_(std::move(detokenizer), options_.stop) {
  if (options_.max_tokens == 0U)
    text::refuse(ErrorCode::invalid_argument, "max_tokens must be at least 1");
  if (options_.max_tokens && *options_.max_tokens <= longest_)
    longest_ = std::min(longest_, tokens().size() + *options_.max_tokens - 1);
  if (options_.deadline && *options_.deadline < std::chrono::years(100))
    deadline_ = Clock::now() + std::max(*options_.deadline, std::chrono::nanoseconds(0));
  result_.prompt_token_ids = std::move(start_.prompt);
  ended_.record();
}

Ids Sequence::resume(std::size_t length) {
  if (result_.token_ids.empty()) result_.reused_tokens = length;
  length_ = length;
  return next_piece();
}

Ids Sequence::next_piece() {
  // The cuts depend on no clock, since on some devices they change how results are rounded.
  constexpr std::size_t halving_length = 1024;
  constexpr std::size_t shortest = 16;
  const std::size_t usual = start_.prompt_piece;
  std::size_t size = std::max(usual / (1 + length_ / halving_length), std::min(usual, shortest));
  // A decoder that cannot take a prompt in pieces gives other results for other steps. So if its
  // reply is computed again, that is in the same steps as before.
  const std::size_t prompt = tokens().size() - result_.token_ids.size();
  if (usual == std::numeric_limits<std::size_t>::max()) size = length_ < prompt ? prompt : 1;
  const auto piece =
      std::span(tokens()).subspan(length_).first(std::min(size, tokens().size() - length_));
  step_end_ = length_ + piece.size();
  return {piece.begin(), piece.end()};
}

std::optional<Sampling> Sequence::sampling() const {
  if (step_end_ < tokens().size() || needs_logits()) return std::nullopt;
  return sampler_.next(tokens().size());
}

Ids Sequence::advance(const Logits& logits) {
  length_ = step_end_;
  // These errors are not the loop's, so they must not get its context, or be tried again.
  try {
    if (deadline_ && Clock::now() >= *deadline_)
      text::refuse(ErrorCode::deadline_exceeded, "the request's deadline passed");
    if (length_ == tokens().size()) add_token(logits);
  } catch (const Error& error) {
    error_ = error;
  } catch (const std::exception& error) {
    error_.emplace(ErrorCode::custom_failed, error.what(), std::current_exception());
  }
  is_complete_ = is_complete_ || error_;
  return is_complete_ ? Ids() : next_piece();
}

void Sequence::add_token(const Logits& logits) {
  const TokenScores token = sampler_.choose(logits, tokens());
  const std::int64_t id = token.chosen.id;
  start_.tokens.push_back(id);
  result_.token_ids.push_back(id);
  if (options_.log_probabilities) result_.scores.push_back(token);
  if (options_.on_token) options_.on_token(token);

  const bool is_end =
      !options_.ignore_end_tokens && std::ranges::count(configuration_->end_tokens, id) > 0;
  if (!is_end) add_text(stream_.push(id));
  is_complete_ = is_end || stream_.has_stopped() || tokens().size() > longest_;
  if (!is_complete_) return;
  add_text(stream_.flush());
  result_.reason = stream_.has_stopped() ? StopReason::stop_string
                   : is_end              ? StopReason::end_token
                                         : StopReason::length;
}

void Sequence::add_text(const std::string& text) {
  if (text.empty()) return;
  {
    const std::scoped_lock lock(mutex_);
    result_.text += text;
  }
  if (options_.on_text) options_.on_text(text);
}

void Sequence::end(const Error& error) {
  if (!is_complete_) error_ = error;
  // The application's functions may hold its reply, which holds this.
  options_ = {};
  start_ = {};
  ended_.finish();
}

Generated Sequence::wait() const {
  ended_.wait();
  if (error_) throw Error(*error_);
  return result_;
}

std::string Sequence::text() const {
  const std::scoped_lock lock(mutex_);
  return result_.text;
}

}  // namespace troupe::generation
