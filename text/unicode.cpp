#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "text/refuse.hpp"

namespace troupe::text {
namespace {

/// The length of the first character, or less than 1 if there is no valid one.
utf8proc_ssize_t read_character(std::string_view bytes, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                          std::ssize(bytes), &code);
}

/// For bytes that begin with no valid character: how many could be the start of one, or else 1.
std::size_t broken_length(std::string_view bytes) {
  for (std::size_t length = std::min<std::size_t>(bytes.size(), 3); length > 1; --length) {
    utf8proc_int32_t code = 0;
    const std::string completed = std::string(bytes.substr(0, length)) + "\x80\x80";
    if (read_character(completed, code) > 0) return length;
  }
  return 1;
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

}  // namespace

Character first_character(std::string_view text) {
  if (const auto byte = static_cast<unsigned char>(text.front()); byte < 0x80)
    return {byte, text.substr(0, 1)};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = read_character(text, code);
  return {static_cast<char32_t>(code), text.substr(0, std::max<utf8proc_ssize_t>(length, 1))};
}

Character last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return first_character(text.substr(start));
}

std::string_view first_grapheme(std::string_view text) {
  Character last = first_character(text);
  std::size_t length = last.bytes.size();
  for (utf8proc_int32_t state = 0; length < text.size(); length += last.bytes.size()) {
    const Character next = first_character(text.substr(length));
    if (utf8proc_grapheme_break_stateful(static_cast<int>(last.code), static_cast<int>(next.code),
                                         &state)) {
      break;
    }
    last = next;
  }
  return text.substr(0, length);
}

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(),
              bytes.begin() + utf8proc_encode_char(static_cast<int>(code), bytes.data()));
}

std::size_t valid_length(std::string_view bytes) {
  std::size_t length = 0;
  for (utf8proc_int32_t code = 0; length < bytes.size();) {
    const utf8proc_ssize_t step = read_character(bytes.substr(length), code);
    if (step < 1) break;
    length += step;
  }
  return length;
}

void require_valid(std::string_view bytes) {
  if (const std::size_t valid = valid_length(bytes); valid < bytes.size())
    refuse(ErrorCode::invalid_argument, "the text is not valid UTF-8, at byte {}", valid);
}

std::string repaired(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = valid_length(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += replacement_character;
    bytes.remove_prefix(valid + broken_length(bytes.substr(valid)));
  }
}

bool is_space(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(static_cast<int>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view strip_left(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code))
    text.remove_prefix(first_character(text).bytes.size());
  return text;
}

std::string_view strip_right(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code))
    text.remove_suffix(last_character(text).bytes.size());
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower;
  for_each_character(text, [&](const Character& each) {
    append_character(lower, utf8proc_tolower(static_cast<int>(each.code)));
    // The one letter that becomes two.
    if (each.code == U'İ') append_character(lower, U'\u0307');
  });
  return lower;
}

std::string normal_form(std::string_view text, bool is_compatible, bool is_composed) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (is_compatible ? UTF8PROC_COMPAT : 0) |
                                     (is_composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  for_each_character(text, [&](const Character& each) {
    std::array<utf8proc_int32_t, 32> parts;
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        static_cast<int>(each.code), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::max<utf8proc_ssize_t>(count, 0));
  });
  // utf8proc's own ordering takes quadratic time for a long run of marks.
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), combining_class);
    const auto end = std::find_if_not(run, codes.end(), combining_class);
    if (!std::ranges::is_sorted(run, end, {}, combining_class)) {
      std::multimap<int, utf8proc_int32_t> in_order;
      for (auto mark = run; mark != end; ++mark) in_order.emplace(combining_class(*mark), *mark);
      for (const auto& [rank, mark] : in_order) *run++ = mark;
    }
    run = end;
  }
  if (is_composed) codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string normal;
  for (const utf8proc_int32_t code : codes) append_character(normal, code);
  return normal;
}

}  // namespace troupe::text
