#pragma once

// The parts of a tokenizer.json that work on text. Each is read as a list of steps.

#include <functional>

#include "text/refuse.hpp"
#include "text/tokenizer/settings.hpp"

namespace troupe::text {

/// For inside the brackets of a pattern.
inline constexpr std::string_view word_characters =
    R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

/// Throws if some steps have made a text far longer than any real tokeniser does.
inline void check_growth(std::size_t before, std::size_t after) {
  constexpr std::size_t most_growth = 64;
  if (after > most_growth * (before + 16))
    refuse(ErrorCode::unsupported, "the tokeniser makes a text over {} times as long", most_growth);
}

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(const Json& part);
/// SentencePiece's table of replacements, from Base64.
Normalizer read_character_map(const std::string& encoded);

/// Text that no token may reach out of.
struct Word {
  std::string text;
  /// Whether the whole text starts with it.
  bool is_first;
};
using Words = std::vector<Word>;
using PreTokenizer = std::function<Words(Word text)>;
PreTokenizer read_pre_tokenizer(const Json& part);

/// A Metaspace, which writes spaces as a visible character and may put one in front.
struct Metaspace {
  enum class Prepend : std::uint8_t { never, first, always };

  explicit Metaspace(const Json& part);

  std::string replacement;
  Prepend prepends;
};

using Tokens = std::vector<std::string>;
using Decoder = std::function<std::string(Tokens tokens)>;
Decoder read_decoder(const Json& part);

}  // namespace troupe::text
