#pragma once

// Text is UTF-8. Unless they say otherwise, these take it to be valid.

#include <string>
#include <string_view>

namespace troupe::text {

inline constexpr std::string_view replacement_character = "\uFFFD";

struct Character {
  char32_t code;
  std::string_view bytes;
};

/// These two need text that is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character next = first_character(text);
    text.remove_prefix(next.bytes.size());
    visit(next);
  }
}

/// What a reader takes for one character, at the start of text that is not empty.
std::string_view first_grapheme(std::string_view text);

void append_character(std::string& text, char32_t code);

/// How many of the first bytes are valid. It takes any bytes.
std::size_t valid_length(std::string_view bytes);
/// Throws `invalid_argument` unless they all are.
void require_valid(std::string_view bytes);
/// With U+FFFD for each byte that starts no character, and for each character that is cut short.
std::string repaired(std::string_view bytes);

bool is_space(char32_t code);
/// Without white space at that end.
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

std::string lowercase(std::string_view text);
/// NFD, NFC, NFKD or NFKC.
std::string normal_form(std::string_view text, bool is_compatible, bool is_composed);

}  // namespace troupe::text
