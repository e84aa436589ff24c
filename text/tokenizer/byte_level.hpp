#pragma once

// GPT-2's alphabet, which has a printable character for each byte.

#include <optional>
#include <string>
#include <string_view>

namespace troupe::text {

std::string spell_bytes(std::string_view bytes);
/// Nothing if a character is not in the alphabet.
std::optional<std::string> read_bytes(std::string_view spelt);

}  // namespace troupe::text
