#include "serving/protocols/openai_requests.hpp"

#include <algorithm>
#include <charconv>

namespace troupe::serving {
namespace {

constexpr std::int64_t most_replies_each = 128;
constexpr std::int64_t most_likeliest = 20;

/// A member that is one string or an array of them.
std::vector<std::string_view> texts_in(Members& members, std::string_view name,
                                       std::string_view problem) {
  const json::value* const value = members.find(name);
  if (value == nullptr) return {};
  std::vector<std::string_view> texts;
  for (const json::value& each : value->is_array() ? members.array(name) : std::span(value, 1)) {
    if (!each.is_string()) members.reject(name, problem);
    texts.emplace_back(each.get_string());
  }
  return texts;
}

std::map<std::int64_t, float> logit_bias_in(Members biases) {
  std::map<std::int64_t, float> all;
  for (const json::key_value_pair& entry : biases.all()) {
    const std::string_view key = entry.key();
    std::int64_t id = 0;
    const auto [end, error] = std::from_chars(key.begin(), key.end(), id);
    if (error != std::errc() || end != key.end() || id < 0)
      biases.reject(key, "is not a token's id");
    all[id] = static_cast<float>(biases.number(key, -100, 100).value_or(0));
  }
  return all;
}

GenerateOptions sampling_in(Members& members) {
  GenerateOptions options{
      .max_tokens = members.integer("max_tokens", 1),
      .temperature = members.number("temperature", 0, 2),
      .top_p = members.number("top_p", 0, 1),
      .min_p = members.number("min_p", 0, 1),
      .repetition_penalty = members.number("repetition_penalty", 0.001, 1000),
      .presence_penalty = members.number("presence_penalty", -2, 2).value_or(0),
      .frequency_penalty = members.number("frequency_penalty", -2, 2).value_or(0),
      .seed = members.integer("seed", std::numeric_limits<std::int64_t>::min()),
      .ignore_end_tokens = members.flag("ignore_eos").value_or(false)};
  // Clients of other servers turn it off with -1.
  if (const auto count = members.integer("top_k", -1))
    options.top_k = std::max<std::int64_t>(*count, 0);
  for (const std::string_view text :
       texts_in(members, "stop", "must be a string or an array of them")) {
    options.stop.emplace_back(text);
  }
  return options;
}

/// What chats and plain completions have in common.
CompletionRequest completion_in(Members& members) {
  CompletionRequest request{.model = members.required_text("model"),
                            .options = sampling_in(members),
                            .logit_bias = logit_bias_in(members.object("logit_bias")),
                            .streams = members.flag("stream").value_or(false)};
  request.replies_each = members.integer("n", 1, most_replies_each).value_or(1);
  for (const char* const name : {"user", "safety_identifier", "prompt_cache_key"}) {
    if (const auto text = members.text(name))
      request.options.scope += fmt::format("{}={:?}", name, *text);
  }
  Members streaming = members.object("stream_options");
  if (!request.streams && !streaming.all().empty())
    members.reject("stream_options", "needs \"stream\": true");
  request.streams_usage = streaming.flag("include_usage").value_or(false);
  streaming.allow_only("include_obfuscation", false);
  streaming.finish();
  return request;
}

std::string content_of(Members& message) {
  if (!message.require("content").is_array()) return std::string(message.required_text("content"));
  std::string content;
  for (std::size_t index = 0; index < message.array("content").size(); ++index) {
    Members part = message.element("content", index);
    part.allow_only("type", "text");
    (content += index > 0 ? "\n" : "") += part.required_text("text");
    part.finish();
  }
  return content;
}

ChatMessage message_in(Members members) {
  const std::string_view role = members.required_text("role");
  if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
    members.reject("role", "must be system, developer, user or assistant");
  }
  members.allow_only("tool_calls", json::array());
  members.allow_only("annotations", json::array());
  ChatMessage message{std::string(role == "developer" ? "system" : role), content_of(members)};
  if (const auto name = members.text("name"))
    message.extra = json::serialize(json::object{{"name", *name}});
  members.finish();
  return message;
}

CompletionRequest::Prompt prompt_in(const json::value& prompt, const Members& members) {
  if (prompt.is_string()) return prompt.get_string();
  const auto is_id = [](const json::value& each) { return each.is_int64(); };
  if (!prompt.is_array() || !std::ranges::all_of(prompt.get_array(), is_id)) {
    members.reject("prompt", "must be a string, an array of token ids, or an array of either");
  }
  std::vector<std::int64_t> ids;
  for (const json::value& id : prompt.get_array()) ids.push_back(id.get_int64());
  return ids;
}

}  // namespace

CompletionRequest CompletionRequest::decode_chat(const json::value& body) {
  Members members(body, "");
  CompletionRequest request = completion_in(members);
  GenerateOptions& options = request.options;
  if (const auto most = members.integer("max_completion_tokens", 1)) {
    options.max_tokens = std::min<std::size_t>(*most, options.max_tokens.value_or(*most));
  }
  const std::optional<std::int64_t> likeliest = members.integer("top_logprobs", 0, most_likeliest);
  if (members.flag("logprobs").value_or(false)) {
    options.log_probabilities = likeliest.value_or(0);
  } else if (likeliest.value_or(0) > 0) {
    members.reject("top_logprobs", "needs \"logprobs\": true");
  }
  members.allow_only("response_format", json::object{{"type", "text"}});
  members.allow_only("modalities", json::array({json::value("text")}));
  members.allow_only("store", false);
  members.allow_only("tools", json::array());
  members.allow_only("tool_choice", "none");

  std::vector<ChatMessage> messages;
  for (std::size_t index = 0; index < members.array("messages").size(); ++index) {
    messages.push_back(message_in(members.element("messages", index)));
  }
  if (messages.empty()) members.reject("messages", "must hold at least one message");
  request.prompts.emplace_back(std::move(messages));
  members.finish();
  return request;
}

CompletionRequest CompletionRequest::decode_plain(const json::value& body) {
  constexpr std::size_t usual_length = 16;
  Members members(body, "");
  CompletionRequest request = completion_in(members);
  request.options.max_tokens = request.options.max_tokens.value_or(usual_length);
  request.options.log_probabilities = members.integer("logprobs", 0, most_likeliest);
  members.allow_only("echo", false);
  members.allow_only("best_of", request.replies_each);
  members.allow_only("suffix", "");

  const json::value& prompt = members.require("prompt");
  if (prompt.is_array() && prompt.get_array().empty())
    members.reject("prompt", "is an empty array");
  const bool is_list = prompt.is_array() && !prompt.get_array().front().is_number();
  for (const json::value& each : is_list ? members.array("prompt") : std::span(&prompt, 1)) {
    request.prompts.push_back(prompt_in(each, members));
  }
  members.finish();
  return request;
}

EmbeddingRequest EmbeddingRequest::decode(const json::value& body) {
  Members members(body, "");
  EmbeddingRequest request{
      .model = members.required_text("model"),
      // A client that sends ids has made them with OpenAI's tokeniser, and would get nonsense.
      .texts =
          texts_in(members, "input", "must be a string or an array of them, and not token ids"),
      .dimensions = members.integer("dimensions", 1)};
  if (request.texts.empty()) members.reject("input", "must hold at least one text");
  const std::string_view format = members.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64")
    members.reject("encoding_format", "must be float or base64");
  request.wants_base64 = format == "base64";
  members.text("user");
  members.finish();
  return request;
}

}  // namespace troupe::serving
