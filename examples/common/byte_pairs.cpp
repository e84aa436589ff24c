#include "examples/common/byte_pairs.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <memory>
#include <optional>
#include <queue>
#include <utility>

#include "examples/common/json_file.hpp"

namespace examples {
namespace {

/// The files spell each byte as a printable character: itself if it is one, or else one from 256
/// up.
std::string bytes_spelled_by(std::string_view spelling) {
  static const std::map<utf8proc_int32_t, char> byte_of = [] {
    std::map<utf8proc_int32_t, char> bytes;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[printable ? byte : spare++] = static_cast<char>(byte);
    }
    return bytes;
  }();
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &character);
    if (!byte_of.contains(character)) {
      throw std::runtime_error(std::string(spelling) + " is not a byte-level token");
    }
    bytes += byte_of.at(character);
    rest.remove_prefix(length);
  }
  return bytes;
}

/// No token crosses from one of these to the next.
std::vector<std::string_view> words_of(std::string_view text) {
  constexpr std::string_view word =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(word.data()), word.size(), PCRE2_UTF | PCRE2_UCP,
                    &error, &error_offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);

  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size()) {
    // The first match checks the encoding of the whole text.
    if (pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                    start == 0 ? 0 : PCRE2_NO_UTF_CHECK, match.get(), nullptr) < 0) {
      throw std::runtime_error("the text is not valid UTF-8");
    }
    words.push_back(text.substr(start, pcre2_get_ovector_pointer(match.get())[1] - start));
  }
  return words;
}

}  // namespace

BytePairs::BytePairs(const std::filesystem::path& vocabulary, const std::filesystem::path& merges) {
  const nlohmann::json tokens = read_json(vocabulary);
  for (const auto& [spelling, id] : tokens.items()) {
    ids_[bytes_[id] = bytes_spelled_by(spelling)] = id;
  }
  std::ifstream file(merges);
  if (!file) throw std::runtime_error("cannot read " + merges.string());
  for (std::string left, right; file >> left && std::getline(file >> std::ws, right);) {
    if (left.ends_with("#version:")) continue;
    right = right.substr(0, right.find('\r'));
    ranks_.try_emplace({bytes_spelled_by(left), bytes_spelled_by(right)}, ranks_.size());
  }
}

std::vector<std::int64_t> BytePairs::encode(std::string_view text) const {
  std::vector<std::int64_t> tokens;
  for (const std::string_view word : words_of(text)) append_tokens(word, tokens);
  return tokens;
}

void BytePairs::append_tokens(std::string_view word, std::vector<std::int64_t>& tokens) const {
  // Each piece is kept at the place of its first byte, and is empty once it has joined the one
  // before.
  struct Piece {
    std::string bytes;
    std::size_t previous;
  };
  std::vector<Piece> pieces;
  for (const char byte : word) pieces.push_back({{byte}, pieces.size() - 1});
  const auto after = [&](std::size_t at) { return at + pieces[at].bytes.size(); };
  const auto rank_at = [&](std::size_t at) -> std::optional<std::size_t> {
    if (at >= pieces.size() || pieces[at].bytes.empty() || after(at) == pieces.size()) return {};
    const auto pair = ranks_.find({pieces[at].bytes, pieces[after(at)].bytes});
    return pair != ranks_.end() ? std::optional(pair->second) : std::nullopt;
  };

  // Ranks and places, with the best and leftmost pair on top.
  using Merge = std::pair<std::size_t, std::size_t>;
  std::priority_queue<Merge, std::vector<Merge>, std::greater<>> merges;
  const auto offer = [&](std::size_t at) {
    if (const auto rank = rank_at(at)) merges.emplace(*rank, at);
  };
  for (std::size_t at = 0; at < pieces.size(); ++at) offer(at);
  while (!merges.empty()) {
    const auto [rank, at] = merges.top();
    merges.pop();
    if (rank_at(at) != rank) continue;
    pieces[at].bytes += std::exchange(pieces[after(at)].bytes, {});
    if (after(at) < pieces.size()) pieces[after(at)].previous = at;
    offer(pieces[at].previous);
    offer(at);
  }
  for (std::size_t at = 0; at < pieces.size(); at = after(at)) {
    tokens.push_back(ids_.at(pieces[at].bytes));
  }
}

}  // namespace examples
