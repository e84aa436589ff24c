#include "text/tokenizer/added_tokens.hpp"

#include <fmt/format.h>

#include "text/unicode.hpp"

namespace troupe::text {

AddedTokens::AddedTokens(const Json& list, const Vocabulary& of_model, const Normalizer& normalize)
    : word_character_(Pattern::regex(fmt::format("[{}]", word_characters))) {
  for (const Json& entry : list) {
    const auto has = [&](const char* flag) {
      return optional_member<bool>(entry, flag).value_or(false);
    };
    const auto content = entry.at("content").get<std::string>();
    const std::int64_t id = of_model.id_of(content).value_or(entry.at("id").get<std::int64_t>());
    const std::string sought = has("normalized") ? normalize(content) : content;
    written_.add(content, id);
    sought_.add(sought, id);
    if (has("special")) special_.insert(id);
    keys_of(has("normalized") ? Sought::normalized : Sought::as_written)
        .insert(sought, std::ssize(tokens_));
    if (has("special") || !has("normalized"))
      keys_of(Sought::as_written_or_special).insert(content, std::ssize(tokens_));
    tokens_.push_back({id, has("single_word"), has("lstrip"), has("rstrip")});
  }
}

void AddedTokens::split(std::string_view text, Sought sought,
                        const std::function<bool(TextRange)>& is_trusted, Ids& ids,
                        const std::function<void(std::string_view)>& encode) const {
  const Trie& keys = keys_.at(static_cast<std::size_t>(sought));
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size() && !keys.empty();) {
    const auto [length, place] = keys.longest_prefix(text.substr(at));
    const std::size_t start = std::exchange(at, at + std::max<std::size_t>(length, 1));
    if (length == 0) continue;
    const Token& token = tokens_[place];
    const std::string_view after = text.substr(at);
    const bool is_inside_word =
        token.is_word &&
        ((start > 0 && word_character_.occurs_in(last_character(text.substr(0, start)).bytes)) ||
         (!after.empty() && word_character_.occurs_in(first_character(after).bytes)));
    if (is_inside_word || (is_special(token.id) && !is_trusted({start, at}))) continue;

    std::string_view before = text.substr(done, start - std::min(start, done));
    if (token.strips_left) before = strip_right(before);
    if (!before.empty()) encode(before);
    ids.push_back(token.id);
    done = std::max(done, at);
    if (token.strips_right) done = text.size() - strip_left(text.substr(done)).size();
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace troupe::text
