#include "serving/protocols/openai_api.hpp"

#include "serving/http/encodings.hpp"
#include "serving/protocols/completion.hpp"

namespace troupe::serving {
namespace {

/// A text that is longer than this for each token of room is refused without being tokenised.
constexpr std::size_t most_bytes_per_token = 64;

template <class Engine>
const Engine& engine_for(Call& call, std::string_view name) {
  const ServedModel::Engine& engine = call.use(call.service.model_named(name));
  if (const auto* const wanted = std::get_if<Engine>(&engine)) return *wanted;
  const char* const place = std::holds_alternative<Generator>(engine)
                                ? "/v1/chat/completions and /v1/completions"
                            : std::holds_alternative<Embedder>(engine) ? "/v1/embeddings"
                                                                       : "/v2/models";
  throw Refusal(Status::bad_request,
                fmt::format("model {} is served at {}", in_quotes(name), place), "model");
}

void require_room_for(std::size_t bytes, std::size_t tokens) {
  if (bytes / most_bytes_per_token <= tokens) return;
  refuse(Status::bad_request, "the text has {} bytes, which is too long for the model's {} tokens",
         bytes, tokens);
}

void require_token(const Generator& generator, std::int64_t id, const char* member) {
  if (generator.tokenizer().token_of(id)) return;
  throw Refusal(Status::bad_request, fmt::format("the model has no token {}", id), member);
}

void check_prompt(const Generator& generator, const CompletionRequest::Prompt& prompt) {
  std::size_t bytes = 0;
  if (const auto* const messages = std::get_if<std::vector<ChatMessage>>(&prompt)) {
    for (const ChatMessage& message : *messages)
      bytes += message.role.size() + message.content.size();
  } else if (const auto* const text = std::get_if<std::string_view>(&prompt)) {
    bytes = text->size();
  } else {
    for (const std::int64_t id : std::get<std::vector<std::int64_t>>(prompt))
      require_token(generator, id, "prompt");
  }
  require_room_for(bytes, generator.context_length());
}

void complete(const std::shared_ptr<Call>& call, const CompletionRequest& request) {
  const auto& generator = engine_for<Generator>(*call, request.model);
  call->admit(request.prompts.size() * request.replies_each);
  for (const CompletionRequest::Prompt& prompt : request.prompts) check_prompt(generator, prompt);
  for (const auto& [id, bias] : request.logit_bias) require_token(generator, id, "logit_bias");
  std::make_shared<Completion>(call, generator, request)->start(request);
}

std::string embeddings_body(const std::string& model, const Embedder::Embeddings& embeddings,
                            bool in_base64) {
  std::string text = fmt::format(
      R"({{"object":"list","model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}},"data":[)",
      json::serialize(json::value(model)), embeddings.tokens);
  for (std::size_t index = 0; const Tensor& vector : embeddings.vectors) {
    text += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":)", index > 0 ? "," : "",
                        index);
    in_base64 ? void(text += '"' + to_base64(vector.bytes()) + '"')
              : append_numbers(text, vector.values<float>());
    text += '}';
    ++index;
  }
  return text += "]}";
}

void embed(const std::shared_ptr<Call>& call, const EmbeddingRequest& request) {
  const auto& embedder = engine_for<Embedder>(*call, request.model);
  call->admit(1);
  if (request.texts.size() > Embedder::most_texts) {
    throw Refusal(Status::bad_request,
                  fmt::format("\"input\" may hold at most {} texts", Embedder::most_texts),
                  "input");
  }
  if (request.dimensions && std::cmp_not_equal(*request.dimensions, embedder.dimensions())) {
    throw Refusal(Status::bad_request,
                  fmt::format("\"dimensions\" is supported only as {}", embedder.dimensions()),
                  "dimensions");
  }
  for (const std::string_view text : request.texts)
    require_room_for(text.size(), embedder.max_tokens());
  const auto answer = [call,
                       in_base64 = request.wants_base64](const Embedder::Embeddings& embeddings) {
    call->attempt([&] {
      if (embeddings.error) throw Error(*embeddings.error);
      call->service.metrics.note_tokens(call->model().name, "prompt", embeddings.tokens);
      call->answer({.body = embeddings_body(call->model().name, embeddings, in_base64)});
    });
  };
  call->on_disconnect(embedder.embed(request.texts, {call->deadline()}, answer));
}

json::object model_entry(const ServedModel& model) {
  return {
      {"id", model.name}, {"object", "model"}, {"created", model.created}, {"owned_by", "troupe"}};
}

void list_models(Call& call) {
  json::array all;
  for (const auto& [name, model] : call.service.models) {
    if (!std::holds_alternative<TensorModel>(*model.engine())) all.push_back(model_entry(model));
  }
  call.answer_json({{"object", "list"}, {"data", all}});
}

}  // namespace

void serve_openai_api(const std::shared_ptr<Call>& call, std::string_view path) {
  const auto post = [&](auto decode, auto serve) {
    call->require_method("POST");
    call->read_body([=](std::string_view body) { serve(call, decode(parse_json(body))); });
  };
  if (path == "/chat/completions") return post(CompletionRequest::decode_chat, complete);
  if (path == "/completions") return post(CompletionRequest::decode_plain, complete);
  if (path == "/embeddings") return post(EmbeddingRequest::decode, embed);
  constexpr std::string_view models = "/models/";
  if (path != "/models" && !path.starts_with(models)) call->refuse_path();
  call->require_method("GET");
  if (path.size() <= models.size()) return list_models(*call);
  call->answer_json(model_entry(call->service.model_named(path.substr(models.size()))));
}

}  // namespace troupe::serving
