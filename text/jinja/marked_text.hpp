#pragma once

// A template's strings. They hold code points, as Python's do. A character that came from a message
// carries a mark, which it keeps however the template cuts and joins its string.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::jinja {

inline constexpr char32_t mark = 1U << 31;

constexpr char32_t unmarked(char32_t character) { return character & ~mark; }

/// Comparisons take no notice of marks.
struct MarkedCharacters : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return unmarked(a) == unmarked(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return unmarked(a) < unmarked(b); }
  static constexpr int compare(const char32_t* a, const char32_t* b, std::size_t count) {
    const auto [left, right] = std::mismatch(a, a + count, b, eq);
    return left == a + count ? 0 : lt(*left, *right) ? -1 : 1;
  }
  static constexpr const char32_t* find(const char32_t* first, std::size_t count, char32_t sought) {
    const auto* const found =
        std::find_if(first, first + count, [&](char32_t each) { return eq(each, sought); });
    return found == first + count ? nullptr : found;
  }
};

using Text = std::basic_string<char32_t, MarkedCharacters>;
using TextView = std::basic_string_view<char32_t, MarkedCharacters>;

/// Throws unless it is UTF-8.
Text from_utf8(std::string_view bytes, bool is_marked = false);
std::string to_utf8(TextView text);

// These pay for their work. They do what Python's methods of the same names do.

void append(Text& text, TextView more);
std::size_t find(TextView text, TextView sought, std::size_t from = 0);
/// With a negative `most`, as often as they can.
Text replace(TextView text, TextView old, TextView fresh, std::int64_t most);
/// A null `separator` or `characters` stands for white space.
std::vector<TextView> split(TextView text, const Text* separator, std::int64_t most);
TextView strip(TextView text, const Text* characters, bool left, bool right);

enum class Case : std::uint8_t { lower, upper, capitalized };
Text with_case(TextView text, Case wanted);

}  // namespace troupe::jinja
