#include "text/tokenizer/byte_level.hpp"

#include <array>

#include "text/unicode.hpp"

namespace troupe::text {
namespace {

/// A byte that is printable in Latin-1 stands for itself, and the rest follow from U+0100 on.
constexpr std::array<char32_t, 256> letters = [] {
  std::array<char32_t, 256> all{};
  for (char32_t byte = 0, spare = 256; byte < 256; ++byte)
    all[byte] = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
  return all;
}();

constexpr std::array<int, 512> bytes_by_letter = [] {
  std::array<int, 512> all{};
  all.fill(-1);
  for (int byte = 0; byte < 256; ++byte) all[letters[byte]] = byte;
  return all;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelt;
  for (const char byte : bytes) append_character(spelt, letters[static_cast<unsigned char>(byte)]);
  return spelt;
}

std::optional<std::string> read_bytes(std::string_view spelt) {
  std::string bytes;
  bool is_spelt = true;
  for_each_character(spelt, [&](const Character& each) {
    is_spelt = is_spelt && each.code < bytes_by_letter.size() && bytes_by_letter[each.code] >= 0;
    if (is_spelt) bytes += static_cast<char>(bytes_by_letter[each.code]);
  });
  return is_spelt ? std::optional(bytes) : std::nullopt;
}

}  // namespace troupe::text
