// A 32-bit length, a double-array trie of that many bytes, and the texts that its keys become.

#include <openssl/evp.h>

#include <cstring>

#include "text/refuse.hpp"
#include "text/tokenizer/steps.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

class CharacterMap {
 public:
  explicit CharacterMap(const std::string& encoded) {
    std::string bytes(encoded.size(), '\0');
    const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(encoded.data()),
                                     static_cast<int>(encoded.size()));
    std::uint32_t length = 0;
    if (size >= 4) std::memcpy(&length, bytes.data(), sizeof length);
    if (length < 4 || std::cmp_greater(length, size - 4)) refuse_damage();
    units_.resize(length / 4);
    std::memcpy(units_.data(), &bytes[4], 4 * units_.size());
    texts_ = bytes.substr(4 + length, size - 4 - length) + '\0';
    if (valid_length(texts_) < texts_.size()) refuse_damage();
  }

  /// Hugging Face differs from SentencePiece: a short grapheme is replaced as a whole by what its
  /// shortest key becomes, and any other goes character by character.
  std::string operator()(std::string_view text) const {
    constexpr std::size_t longest_whole = 5;
    std::string normal;
    while (!text.empty()) {
      const std::string_view grapheme = first_grapheme(text);
      text.remove_prefix(grapheme.size());
      if (const auto whole = grapheme.size() <= longest_whole ? find(grapheme) : std::nullopt) {
        normal += *whole;
        continue;
      }
      for_each_character(grapheme, [&](const Character& each) {
        normal += find(each.bytes).value_or(each.bytes);
      });
    }
    return normal;
  }

 private:
  [[noreturn]] static void refuse_damage() {
    refuse(ErrorCode::invalid_model, "the normalizer's precompiled_charsmap is damaged");
  }

  static std::uint32_t offset_in(std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }
  std::uint32_t unit_at(std::uint32_t place) const {
    if (place >= units_.size()) refuse_damage();
    return units_[place];
  }

  /// What the shortest key becomes that `bytes` start with.
  std::optional<std::string_view> find(std::string_view bytes) const {
    constexpr std::uint32_t is_value = 1U << 31;
    constexpr std::uint32_t has_value = 1U << 8;
    std::uint32_t place = offset_in(units_[0]);
    for (const char byte : bytes) {
      const auto label = static_cast<unsigned char>(byte);
      const std::uint32_t unit = unit_at(place ^ label);
      if (label == 0 || (unit & (is_value | 0xFF)) != label) break;
      place ^= label ^ offset_in(unit);
      if ((unit & has_value) == 0) continue;
      const std::uint32_t start = unit_at(place) & ~is_value;
      if (start >= texts_.size() || (texts_[start] & 0xC0) == 0x80) refuse_damage();
      return &texts_[start];
    }
    return std::nullopt;
  }

  std::vector<std::uint32_t> units_;
  /// Each ends with a zero.
  std::string texts_;
};

}  // namespace

Normalizer read_character_map(const std::string& encoded) { return CharacterMap(encoded); }

}  // namespace troupe::text
