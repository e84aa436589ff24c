#include "troupe/generator.hpp"

#include <algorithm>
#include <variant>

#include "generation/scheduler.hpp"
#include "text/refuse.hpp"
#include "troupe/worker.hpp"

namespace troupe {
namespace {

using generation::Configuration;
using generation::Ids;
using text::refuse;

std::shared_ptr<const Configuration> configuration_for(const std::filesystem::path& folder,
                                                       const GeneratorOptions& options) {
  if (options.prompt_piece == 0 || options.max_running == 0 || options.context_length == 0U)
    refuse(ErrorCode::invalid_argument,
           "context_length, prompt_piece and max_running must each be at least 1");
  Configuration configuration(folder);
  configuration.context_length = options.context_length.value_or(configuration.context_length);
  return std::make_shared<const Configuration>(std::move(configuration));
}

/// A model without a template can still continue text.
std::variant<ChatTemplate, Error> template_or_why_not(const std::filesystem::path& folder) try {
  return ChatTemplate(folder);
} catch (const Error& error) {
  return error;
}

/// Those that applications name cannot meet those of conversations.
std::string named_scope(const GenerateOptions& options) {
  return options.scope.empty() ? "" : "named " + options.scope;
}

/// Of all the places where caches may lie.
std::size_t memory_for_caches(const Runtime& runtime, const CompileOptions& options) {
  if (options.workers.empty()) {
    return runtime.counters(options.device.kind == Device::Kind::cpu ? options.device : Device())
        .memory_limit;
  }
  const std::size_t most = std::numeric_limits<std::size_t>::max() / options.workers.size();
  std::size_t total = 0;
  for (const WorkerStatus& worker : survey_workers(runtime, options.workers))
    total += std::min(worker.memory_limit, most);
  return total;
}

void check_prompt(const Ids& ids, std::size_t context_length) {
  if (ids.size() > context_length) {
    refuse(ErrorCode::invalid_argument,
           "the prompt has {} tokens, but the model's context holds {}", ids.size(),
           context_length);
  }
  if (!ids.empty() && std::ranges::min(ids) < 0)
    refuse(ErrorCode::invalid_argument, "the prompt has the token id {}", std::ranges::min(ids));
}

}  // namespace

struct Generator::Parts {
  Parts(const Runtime& runtime, const std::filesystem::path& folder,
        const GeneratorOptions& options)
      : configuration(configuration_for(folder, options)),
        tokenizer(folder),
        chat_template(template_or_why_not(folder)),
        scheduler(std::make_shared<generation::Scheduler>(
            generation::DecodingLoop(runtime, generation::Networks(folder, *configuration, options),
                                     *configuration, options.compile),
            options, memory_for_caches(runtime, options.compile))),
        prompt_piece(scheduler->loop.piece_for(options.prompt_piece)) {}

  std::shared_ptr<const Configuration> configuration;
  Tokenizer tokenizer;
  std::variant<ChatTemplate, Error> chat_template;
  std::shared_ptr<generation::Scheduler> scheduler;
  std::size_t prompt_piece;
};

Generator::Generator(const Runtime& runtime, const std::filesystem::path& folder,
                     const GeneratorOptions& options)
    : parts_(std::make_shared<const Parts>(runtime, folder, options)) {}

Reply Generator::chat(const std::vector<ChatMessage>& messages, GenerateOptions options) const {
  Ids ids = chat_template().render(messages, options.chat).encode(tokenizer());
  std::string scope = named_scope(options);
  return start({std::move(ids)}, std::move(options), std::move(scope), false);
}

Reply Generator::complete(std::string_view text, GenerateOptions options) const {
  return generate(
      {tokenizer().encode(text, {.max_length = EncodeOptions::unlimited, .pad = false}).ids},
      std::move(options));
}

Reply Generator::generate(Prompt prompt, GenerateOptions options) const {
  std::string scope = named_scope(options);
  return start(std::move(prompt), std::move(options), std::move(scope), true);
}

Reply Generator::start(Prompt prompt, GenerateOptions options, std::string scope,
                       bool continues) const {
  const Configuration& configuration = *parts_->configuration;
  check_prompt(prompt.token_ids, configuration.context_length);
  Ids tokens = prompt.token_ids;
  if (has_encoder() && prompt.encoder_inputs.size() == 0) {
    if (tokens.empty()) refuse(ErrorCode::invalid_argument, "the prompt is empty");
    prompt.encoder_inputs.add("input_ids",
                              Tensor::of<std::int64_t>({1, std::ssize(tokens)}, tokens));
    tokens.clear();
  } else if (!has_encoder() && prompt.encoder_inputs.size() > 0) {
    refuse(ErrorCode::invalid_argument,
           "the prompt has encoder_inputs, but the model has no encoder");
  }
  if (tokens.empty()) {
    const std::optional<std::int64_t> first =
        has_encoder() ? configuration.start_token : configuration.begin_token;
    if (!first) {
      refuse(ErrorCode::invalid_argument,
             "the decoder has no token to start from, and its configuration has no {}",
             has_encoder() ? "decoder_start_token_id" : "bos_token_id");
    }
    tokens.push_back(*first);
  }
  // Whether a token's text starts with a space can depend on those before it.
  const std::size_t context = continues ? std::min<std::size_t>(tokens.size(), 8) : 0;
  Detokenizer detokenizer(tokenizer(), {}, std::span(tokens).last(context));
  auto sequence = std::make_shared<generation::Sequence>(
      parts_->configuration,
      generation::Sequence::Start{std::move(tokens), std::move(prompt.token_ids),
                                  std::move(prompt.encoder_inputs), std::move(scope),
                                  parts_->prompt_piece},
      std::move(options), std::move(detokenizer));
  parts_->scheduler->submit(sequence);
  return {parts_->scheduler, std::move(sequence)};
}

const Tokenizer& Generator::tokenizer() const { return parts_->tokenizer; }

const ChatTemplate& Generator::chat_template() const {
  if (const auto* const error = std::get_if<Error>(&parts_->chat_template)) throw Error(*error);
  return std::get<ChatTemplate>(parts_->chat_template);
}

std::size_t Generator::context_length() const { return parts_->configuration->context_length; }

bool Generator::has_encoder() const { return parts_->scheduler->loop.has_encoder(); }

const Model& Generator::model() const { return parts_->scheduler->loop.model(); }

Generated Reply::wait() const { return sequence_->wait(); }

bool Reply::done() const { return sequence_->ended().query() == Event::Status::succeeded; }

Reply Reply::then(std::function<void(const Reply&)> callback) const {
  if (!callback) refuse(ErrorCode::invalid_argument, "the callback is empty");
  sequence_->ended().then(
      [self = *this, callback = std::move(callback)](const Event& /*ended*/) { callback(self); });
  return *this;
}

void Reply::cancel() const {
  if (const auto scheduler = scheduler_.lock()) scheduler->cancel(sequence_);
}

std::string Reply::text() const { return sequence_->text(); }

std::string_view to_string(StopReason reason) noexcept {
  return reason == StopReason::end_token     ? "end_token"
         : reason == StopReason::stop_string ? "stop_string"
                                             : "length";
}

Conversation::Conversation(Generator generator, std::vector<ChatMessage> messages)
    : generator_(std::move(generator)), messages_(std::move(messages)) {
  static std::atomic<std::uint64_t> count = 0;
  scope_ = fmt::format("conversation {}", ++count);
}

Conversation::~Conversation() try {
  if (!answer_ || !generator_.parts_) return;
  answer_->then([scheduler = generator_.parts_->scheduler, scope = scope_](const Reply& /*last*/) {
    scheduler->prefixes.forget(scope);
  });
} catch (const std::exception&) {
  return;  // Its caches then stay until others need the room.
}

Reply Conversation::say(std::string text, GenerateOptions options) {
  std::vector<ChatMessage> all = messages();
  all.push_back({"user", std::move(text)});
  Ids ids = generator_.chat_template().render(all, options.chat).encode(generator_.tokenizer());
  std::string scope = options.scope.empty() ? scope_ : named_scope(options);
  const Reply next =
      generator_.start({std::move(ids)}, std::move(options), std::move(scope), false);
  if (answer_) answer_->cancel();
  messages_ = std::move(all);
  return answer_.emplace(next);
}

std::vector<ChatMessage> Conversation::messages() const {
  std::vector<ChatMessage> all = messages_;
  if (answer_) all.push_back({"assistant", answer_->text()});
  return all;
}

}  // namespace troupe
