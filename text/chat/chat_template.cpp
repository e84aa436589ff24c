#include "text/files.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/statements.hpp"
#include "text/unicode.hpp"
#include "troupe/chat.hpp"

namespace troupe {
namespace {

using jinja::Budget;
using jinja::Value;
using SpecialTokens = std::map<std::string, std::string>;

/// Runs `work` under a budget, and adds the place to its errors.
template <class Work>
auto under_budget(std::string_view title, const Work& work) {
  const Budget budget;
  try {
    return work();
  } catch (const Error& error) {
    if (budget.line() == 0) text::refuse(error.code(), "{}: {}", title, error.what());
    text::refuse(error.code(), "{}, line {}: {}", title, budget.line(), error.what());
  }
}

/// Its strings are marked.
Value value_of(const nlohmann::ordered_json& json) {
  if (json.is_null()) return nullptr;
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return jinja::from_utf8(json.get<std::string>(), true);
  jinja::List keys;
  jinja::List items;
  for (const auto& [key, item] : json.items()) {
    if (json.is_object()) keys.emplace_back(jinja::from_utf8(key, true));
    items.push_back(value_of(item));
  }
  return {std::move(items), json.is_object() ? Value::mapping : Value::list, std::move(keys)};
}

/// A JSON object, whose order templates show. An empty text stands for one without members.
Value read_mapping(std::string_view object, std::string_view title) {
  using Json = nlohmann::ordered_json;
  if (object.empty()) return {jinja::List(), Value::mapping};
  // Each key is looked for among those before it.
  std::array<std::size_t, Budget::most_depth + 2> keys{};
  const auto pay = [&](int depth, Json::parse_event_t event, const Json& /*part*/) {
    jinja::require_within(depth, Budget::most_depth, "levels of nesting");
    if (event == Json::parse_event_t::object_start) keys.at(depth + 1) = 0;
    Budget::spend(event == Json::parse_event_t::key ? ++keys.at(depth) : 2);
    return true;
  };
  const Json members = Json::parse(object, pay, false);
  if (!members.is_object())
    text::refuse(ErrorCode::invalid_argument, "{} is not a JSON object", title);
  return value_of(members);
}

/// Templates spell special tokens with a role, as in "<|user|>", so a role has no marks.
Value value_of(const ChatMessage& message) {
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-';
  };
  if (message.role.empty() || !std::ranges::all_of(message.role, is_plain)) {
    text::refuse(ErrorCode::invalid_argument,
                 "a role needs letters, digits, '_' or '-' and nothing else, but one is {:?}",
                 message.role.substr(0, 100));
  }
  const Value mapping({Value::of(message.role), jinja::from_utf8(message.content, true)},
                      Value::mapping, {Value::of("role"), Value::of("content")});
  const Value extra = read_mapping(message.extra, "a message's extra");
  for (const Value& key : extra.keys()) mapping.set(key, extra[key]);
  return mapping;
}

RenderedChat with_ranges(jinja::TextView characters) {
  RenderedChat chat;
  for (const char32_t character : characters) {
    const std::size_t start = chat.text.size();
    text::append_character(chat.text, jinja::unmarked(character));
    if ((character & jinja::mark) == 0) continue;
    if (chat.untrusted.empty() || chat.untrusted.back().end < start)
      chat.untrusted.push_back({start, start});
    chat.untrusted.back().end = chat.text.size();
  }
  return chat;
}

/// A token is a string, or in older files an object.
void add_special_tokens(const text::Json& settings, SpecialTokens& tokens) {
  for (const auto& [name, token] : settings.items()) {
    const text::Json& spelling = token.is_object() ? text::member(token, "content") : token;
    if (name.ends_with("_token") && spelling.is_string()) tokens[name] = spelling;
  }
}

/// Of several, the one named "default". It is no string if there is none.
const text::Json& template_in(const text::Json& settings) {
  const text::Json& given = text::member(settings, "chat_template");
  if (!given.is_array()) return given;
  for (const text::Json& each : given) {
    if (text::member(each, "name") == "default") return text::member(each, "template");
  }
  return given;
}

}  // namespace

struct ChatTemplate::Parts {
  Parts(std::string name, std::string_view source, SpecialTokens tokens)
      : title(std::move(name)),
        write(under_budget(title, [&] { return jinja::parse_template(source); })),
        special_tokens(std::move(tokens)) {}

  std::string title;
  jinja::Statement write;
  SpecialTokens special_tokens;
};

ChatTemplate::ChatTemplate(const std::filesystem::path& folder) {
  const text::Json settings = text::read_settings(folder / "tokenizer_config.json");
  SpecialTokens tokens;
  add_special_tokens(text::read_settings(folder / "special_tokens_map.json"), tokens);
  add_special_tokens(settings, tokens);
  if (const std::filesystem::path own = folder / "chat_template.jinja"; text::is_there(own)) {
    parts_ = std::make_shared<const Parts>(own, text::read_file(own), std::move(tokens));
  } else if (const text::Json& source = template_in(settings); source.is_string()) {
    parts_ = std::make_shared<const Parts>("the chat template of " + folder.string(),
                                           source.get<std::string>(), std::move(tokens));
  } else {
    text::refuse(ErrorCode::io,
                 "{} has no chat_template.jinja, and no chat_template in a tokenizer_config.json",
                 folder.string());
  }
}

ChatTemplate ChatTemplate::parse(std::string_view source, const SpecialTokens& special_tokens) {
  return ChatTemplate(std::make_shared<const Parts>("the chat template", source, special_tokens));
}

RenderedChat ChatTemplate::render(const std::vector<ChatMessage>& messages,
                                  const ChatOptions& options) const {
  return under_budget(parts_->title, [&] {
    const auto scope = std::make_shared<jinja::Scope>(nullptr);
    auto& variables = scope->variables = {{"tools", nullptr}, {"documents", nullptr}};
    for (const auto& [name, function] : jinja::global_functions())
      variables[std::string(name)] = Value(jinja::Function(function));
    for (const auto& [name, token] : parts_->special_tokens) variables[name] = Value::of(token);
    const Value given = read_mapping(options.variables, "the text of its variables");
    for (const Value& name : given.keys()) variables[jinja::to_utf8(name.as_text())] = given[name];
    jinja::List turns;
    for (const ChatMessage& message : messages) turns.push_back(value_of(message));
    variables["messages"] = std::move(turns);
    variables["add_generation_prompt"] = options.add_generation_prompt;

    jinja::Text characters;
    if (parts_->write(*scope, characters) != jinja::Flow::onward)
      jinja::fault("it has break or continue outside a loop");
    return with_ranges(characters);
  });
}

std::vector<std::int64_t> RenderedChat::encode(const Tokenizer& tokenizer) const {
  return tokenizer
      .encode(text, {.add_special_tokens = false,
                     .max_length = EncodeOptions::unlimited,
                     .pad = false,
                     .untrusted = untrusted})
      .ids;
}

}  // namespace troupe
