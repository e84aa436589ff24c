#include "text/jinja/marked_text.hpp"

#include <utf8proc.h>

#include "text/jinja/budget.hpp"
#include "text/unicode.hpp"

namespace troupe::jinja {
namespace {

/// Python also counts ASCII's four separators.
bool is_blank(char32_t character) {
  const char32_t code = unmarked(character);
  return text::is_space(code) || (code >= 0x1C && code <= 0x1F);
}

}  // namespace

Text from_utf8(std::string_view bytes, bool is_marked) {
  require_within(bytes.size() / 4, Budget::most_characters, "characters");
  text::require_valid(bytes);
  Text text;
  text::for_each_character(bytes, [&](const text::Character& each) {
    text.push_back(each.code | (is_marked ? mark : 0));
  });
  return text;
}

std::string to_utf8(TextView text) {
  std::string bytes;
  for (const char32_t character : text) text::append_character(bytes, unmarked(character));
  return bytes;
}

void append(Text& text, TextView more) {
  require_within(text.size() + more.size(), Budget::most_characters, "characters");
  Budget::spend_on_characters(more.size());
  text += more;
}

std::size_t find(TextView text, TextView sought, std::size_t from) {
  if (sought.empty()) return from <= text.size() ? from : Text::npos;
  while (true) {
    const std::size_t at = text.find(sought.front(), from);
    Budget::spend_on_characters(std::min(at, text.size()) - from + sought.size());
    if (at == Text::npos || text.substr(at).starts_with(sought)) return at;
    from = at + 1;
  }
}

Text replace(TextView text, TextView old, TextView fresh, std::int64_t most) {
  Text result;
  std::size_t done = 0;
  for (std::size_t at = find(text, old); at != Text::npos && most != 0; most -= most > 0 ? 1 : 0) {
    append(result, text.substr(done, at - done));
    append(result, fresh);
    done = at + old.size();
    at = find(text, old, std::max(done, at + 1));
  }
  append(result, text.substr(done));
  return result;
}

std::vector<TextView> split(TextView text, const Text* separator, std::int64_t most) {
  if (separator != nullptr && separator->empty()) fault("the separator is empty");
  std::vector<TextView> parts;
  while (true) {
    if (separator == nullptr) text = strip(text, nullptr, true, false);
    if (separator == nullptr && text.empty()) return parts;
    std::size_t end = Text::npos;
    if (std::ssize(parts) != most) {
      end = separator != nullptr ? find(text, *separator)
                                 : std::ranges::find_if(text, is_blank) - text.begin();
    }
    parts.push_back(text.substr(0, end));
    Budget::spend_on_characters(parts.back().size());
    if (end >= text.size()) return parts;
    text.remove_prefix(end + (separator != nullptr ? separator->size() : 0));
  }
}

TextView strip(TextView text, const Text* characters, bool left, bool right) {
  const auto goes = [&](char32_t character) {
    Budget::spend_on_characters(characters != nullptr ? characters->size() : 0);
    return characters != nullptr ? characters->find(character) != Text::npos : is_blank(character);
  };
  while (left && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (right && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

Text with_case(TextView text, Case wanted) {
  Budget::spend_on_characters(text.size());
  Text result;
  for (const char32_t character : text) {
    const auto code = static_cast<utf8proc_int32_t>(unmarked(character));
    const bool rises = wanted == Case::upper || (wanted == Case::capitalized && result.empty());
    const auto changed = rises ? utf8proc_toupper(code) : utf8proc_tolower(code);
    result.push_back(static_cast<char32_t>(changed) | (character & mark));
  }
  return result;
}

}  // namespace troupe::jinja
