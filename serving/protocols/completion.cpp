#include "serving/protocols/completion.hpp"

#include <algorithm>
#include <ctime>
#include <random>

#include "serving/http/encodings.hpp"

namespace troupe::serving {
namespace {

std::string random_id(bool is_chat) {
  thread_local std::random_device device;
  return fmt::format("{}-{:08x}{:08x}{:08x}", is_chat ? "chatcmpl" : "cmpl", device(), device(),
                     device());
}

/// JSON has no infinity, and OpenAI writes this for one.
double finite(float log_probability) { return log_probability > -9999 ? log_probability : -9999.0; }

Reply start_reply(const Generator& generator, const CompletionRequest::Prompt& prompt,
                  GenerateOptions options) {
  if (const auto* const messages = std::get_if<std::vector<ChatMessage>>(&prompt)) {
    return generator.chat(*messages, std::move(options));
  }
  if (const auto* const text = std::get_if<std::string_view>(&prompt))
    return generator.complete(*text, std::move(options));
  return generator.generate({std::get<std::vector<std::int64_t>>(prompt)}, std::move(options));
}

}  // namespace

Completion::Completion(std::shared_ptr<Call> call, const Generator& generator,
                       const CompletionRequest& request)
    : call_(std::move(call)),
      generator_(generator),
      is_chat_(std::holds_alternative<std::vector<ChatMessage>>(request.prompts.front())),
      streams_(request.streams),
      streams_usage_(request.streams_usage),
      has_scores_(request.options.log_probabilities.has_value()),
      replies_each_(request.replies_each),
      id_(random_id(is_chat_)),
      created_(std::time(nullptr)),
      context_(
          has_scores_
              ? generator.tokenizer().encode("a", {.add_special_tokens = false, .pad = false}).ids
              : std::vector<std::int64_t>()),
      choices_(request.prompts.size() * replies_each_) {}

void Completion::start(const CompletionRequest& request) try {
  call_->on_disconnect([self = weak_from_this()] {
    if (const auto completion = self.lock()) completion->cancel();
  });
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const Reply reply = start_reply(generator_, request.prompts[index / replies_each_],
                                    options_for(request, index));
    std::unique_lock lock(mutex_);
    replies_.push_back(reply);
    const bool is_unwanted = is_cancelled_;
    lock.unlock();
    if (is_unwanted) reply.cancel();
  }
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    replies_[index].then(std::bind_front(&Completion::conclude, shared_from_this(), index));
  }
} catch (const std::exception&) {
  cancel();
  throw;
}

GenerateOptions Completion::options_for(const CompletionRequest& request, std::size_t index) {
  GenerateOptions options = request.options;
  options.deadline = call_->deadline();
  // With an empty scope nothing is reused, which is for callers that cannot be told apart.
  if (!call_->caller.empty() || !options.scope.empty())
    options.scope = digest_of(call_->caller + ' ' + options.scope);
  if (options.seed) *options.seed += index % replies_each_;
  if (!request.logit_bias.empty()) {
    options.logits_processor = [biases = request.logit_bias](auto /*tokens*/,
                                                             std::span<float> logits) {
      for (const auto& [id, bias] : biases) {
        if (id < std::ssize(logits)) logits[id] += bias;
      }
    };
  }
  choices_[index].waiting = call_->model().count_as_waiting();
  options.on_token = std::bind_front(&Completion::note_token, shared_from_this(), index);
  if (!streams_) return options;
  options.on_text = [self = shared_from_this(), index](std::string_view text) {
    self->call_->send_event(self->envelope({self->describe(index, text, nullptr)}));
  };
  return options;
}

void Completion::note_token(std::size_t index, const TokenScores& token) {
  Choice& choice = choices_[index];
  if (std::exchange(choice.waiting, nullptr)) {
    call_->service.metrics.note_first_token(call_->model().name, call_->age());
  }
  if (has_scores_) choice.scores.push_back(token);
}

void Completion::conclude(std::size_t index, const Reply& reply) {
  call_->attempt([&] {
    const Generated generated = reply.wait();
    const char* const reason = generated.reason == StopReason::length ? "length" : "stop";
    json::object last = describe(index, streams_ ? "" : generated.text, reason);
    streams_ ? call_->send_event(envelope({last})) : void(choices_[index].whole = std::move(last));

    std::unique_lock lock(mutex_);
    generated_tokens_ += generated.token_ids.size();
    if (index % replies_each_ == 0) {
      prompt_tokens_ += generated.prompt_token_ids.size();
      cached_tokens_ += generated.reused_tokens;
    }
    const bool is_last = ++ended_ == choices_.size();
    lock.unlock();
    if (is_last) answer();
  });
  if (call_->is_answered()) cancel();
}

void Completion::cancel() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_cancelled_, true)) return;
  // The last first, so that none starts in the place of another.
  const std::vector<Reply> replies(replies_.rbegin(), replies_.rend());
  lock.unlock();
  for (const Reply& reply : replies) {
    if (!reply.done()) reply.cancel();
  }
}

void Completion::answer() {
  Metrics& metrics = call_->service.metrics;
  metrics.note_tokens(call_->model().name, "prompt", prompt_tokens_);
  metrics.note_tokens(call_->model().name, "cached", cached_tokens_);
  metrics.note_tokens(call_->model().name, "generated", generated_tokens_);
  json::array choices;
  for (Choice& choice : choices_) {
    if (!streams_) choices.push_back(std::move(choice.whole));
  }
  json::object all = envelope(std::move(choices));
  all["usage"] = {{"prompt_tokens", prompt_tokens_},
                  {"completion_tokens", generated_tokens_},
                  {"total_tokens", prompt_tokens_ + generated_tokens_},
                  {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
  if (!streams_) return call_->answer_json(all);
  if (streams_usage_) call_->send_event(all);
  call_->answer({.body = "data: [DONE]\n\n"});
}

json::object Completion::describe(std::size_t index, std::string_view text,
                                  const json::value& reason) {
  Choice& choice = choices_[index];
  json::object described{{"index", index}, {"finish_reason", reason}, {"logprobs", nullptr}};
  if (!choice.scores.empty()) described["logprobs"] = take_scores(choice);
  if (!is_chat_) {
    described["text"] = text;
    return described;
  }
  json::object message;
  if (!std::exchange(choice.has_spoken, true)) message["role"] = "assistant";
  if (!text.empty() || !message.empty()) message["content"] = text;
  described[streams_ ? "delta" : "message"] = std::move(message);
  return described;
}

json::object Completion::envelope(json::array choices) const {
  json::object all{{"id", id_},
                   {"object", !is_chat_  ? "text_completion"
                              : streams_ ? "chat.completion.chunk"
                                         : "chat.completion"},
                   {"created", created_},
                   {"model", call_->model().name}};
  all["choices"] = std::move(choices);
  return all;
}

json::object Completion::take_scores(Choice& choice) const {
  const std::vector<TokenScores> scores = std::exchange(choice.scores, {});
  if (is_chat_) {
    json::array content;
    for (const TokenScores& token : scores) {
      json::array likeliest;
      for (const ScoredToken& other : token.likeliest) likeliest.push_back(describe(other));
      content.emplace_back(describe(token.chosen)).get_object()["top_logprobs"] =
          std::move(likeliest);
    }
    return {{"content", std::move(content)}};
  }
  json::array texts;
  json::array values;
  json::array likeliest;
  json::array offsets;
  for (const TokenScores& token : scores) {
    const std::string text = text_of(token.chosen.id);
    texts.emplace_back(text);
    values.emplace_back(finite(token.chosen.log_probability));
    json::object& others = likeliest.emplace_back(json::object()).get_object();
    for (const ScoredToken& other : token.likeliest)
      others.emplace(text_of(other.id), finite(other.log_probability));
    offsets.emplace_back(choice.characters);
    choice.characters +=
        std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  return {{"tokens", texts},
          {"token_logprobs", values},
          {"top_logprobs", likeliest},
          {"text_offset", offsets}};
}

std::string Completion::text_of(std::int64_t token) const {
  Detokenizer detokenizer(generator_.tokenizer(), {.skip_special_tokens = false}, context_);
  const std::string start = detokenizer.push(token);
  return start + detokenizer.flush();
}

json::object Completion::describe(const ScoredToken& token) const {
  const std::string text = text_of(token.id);
  json::object described{
      {"token", text}, {"logprob", finite(token.log_probability)}, {"bytes", nullptr}};
  // The bytes of a part of a character have been lost by now.
  if (text.find("\uFFFD") != std::string::npos) return described;
  json::array& bytes = described["bytes"].emplace_array();
  for (const unsigned char byte : text) bytes.emplace_back(byte);
  return described;
}

}  // namespace troupe::serving
