#include "examples/common/wordpiece.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <stdexcept>
#include <utility>

namespace examples {
namespace {

/// BERT gives up on a word with more characters than this.
constexpr std::ptrdiff_t longest_word = 100;

int combining_class(utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; }

/// The text's characters, with accents split from their letters. `utf8proc_decompose` does the
/// same, but takes quadratic time to put a run of marks in order.
std::vector<utf8proc_int32_t> decomposed(std::string_view text) {
  std::vector<utf8proc_int32_t> characters;
  while (!text.empty()) {
    utf8proc_int32_t c = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &c);
    if (length < 0) throw std::runtime_error("the text is not valid UTF-8");
    text.remove_prefix(length);
    // No character has a longer canonical decomposition.
    std::array<utf8proc_int32_t, 4> parts{};
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(c, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    characters.insert(characters.end(), parts.begin(),
                      parts.begin() + std::min(count, std::ssize(parts)));
  }
  for (auto run = characters.begin(); run != characters.end();) {
    const auto next = std::ranges::find(run + 1, characters.end(), 0, combining_class);
    if (next - run > 1) std::ranges::stable_sort(run, next, {}, combining_class);
    run = next;
  }
  return characters;
}

enum class Role : std::uint8_t { ignored, space, alone, letter };

Role role_of(utf8proc_int32_t c) {
  constexpr std::array<std::pair<int, int>, 5> ideographs{{{0x3400, 0x4DBF},
                                                           {0x4E00, 0x9FFF},
                                                           {0xF900, 0xFAFF},
                                                           {0x20000, 0x2CEAF},
                                                           {0x2F800, 0x2FA1F}}};
  const std::string_view category = utf8proc_category_string(c);
  if (c == '\t' || c == '\n' || c == '\r' || category[0] == 'Z') return Role::space;
  if ((category[0] == 'C' && category != "Cn") || category == "Mn" || c == 0xFFFD)
    return Role::ignored;
  const bool alone = category[0] == 'P' || (c < 128 && std::ispunct(c) != 0) ||
                     std::ranges::any_of(ideographs, [&](auto range) {
                       return c >= range.first && c <= range.second;
                     });
  return alone ? Role::alone : Role::letter;
}

std::vector<std::string> lower_case_words(std::string_view text) {
  std::vector<std::string> words;
  bool inside_word = false;
  for (const utf8proc_int32_t c : decomposed(text)) {
    const Role role = role_of(c);
    if (role == Role::ignored) continue;
    const bool continues = std::exchange(inside_word, role == Role::letter) && role == Role::letter;
    if (role == Role::space) continue;
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t length = utf8proc_encode_char(utf8proc_tolower(c), bytes.data());
    (continues ? words.back() : words.emplace_back()).append(bytes.begin(), bytes.begin() + length);
  }
  return words;
}

}  // namespace

WordPiece::WordPiece(const std::filesystem::path& vocabulary) {
  std::ifstream file(vocabulary);
  std::int64_t id = 0;
  for (std::string token; std::getline(file, token); ++id) {
    ids_.emplace(token.substr(0, token.find('\r')), id);
  }
  if (!ids_.contains("[CLS]") || !ids_.contains("[SEP]") || !ids_.contains("[UNK]")) {
    throw std::runtime_error(vocabulary.string() + " is not a BERT vocabulary");
  }
}

std::vector<std::int64_t> WordPiece::encode(std::string_view text, std::size_t limit) const {
  std::vector<std::int64_t> tokens{ids_.at("[CLS]")};
  for (const std::string& word : lower_case_words(text)) append_pieces(word, tokens);
  tokens.resize(std::min(tokens.size(), limit - 1));
  tokens.push_back(ids_.at("[SEP]"));
  return tokens;
}

void WordPiece::append_pieces(const std::string& word, std::vector<std::int64_t>& tokens) const {
  const std::size_t first = tokens.size();
  const bool too_long =
      std::ranges::count_if(word, [](char byte) { return (byte & 0xC0) != 0x80; }) > longest_word;
  // The longest known piece each time. If none fits, the whole word is unknown.
  for (std::size_t start = 0, end = too_long ? 0 : word.size(); start < word.size();) {
    if (end == start) {
      tokens.resize(first);
      tokens.push_back(ids_.at("[UNK]"));
      return;
    }
    const auto piece = ids_.find((start > 0 ? "##" : "") + word.substr(start, end - start));
    if (piece == ids_.end()) {
      --end;
    } else {
      tokens.push_back(piece->second);
      start = std::exchange(end, word.size());
    }
  }
}

}  // namespace examples
