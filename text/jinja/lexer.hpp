#pragma once

#include "text/jinja/value.hpp"

namespace troupe::jinja {

struct Token {
  enum class Kind : std::uint8_t {
    data,     ///< Text outside the tags.
    literal,  ///< A string or a number.
    name,
    sign,  ///< An operator or a bracket, those of tags included.
    end,
  };

  Kind kind;
  int line;
  /// Of a name or a sign.
  std::string spelling{};
  Value value{};
};

/// A template's tokens, for a parser to take one by one. Comments are gone, and so is the white
/// space that Jinja removes with `trim_blocks` and `lstrip_blocks`, which transformers sets.
class Tokens {
 public:
  explicit Tokens(std::string_view source);

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  /// These are for a name or a sign.
  bool sees(std::string_view spelling) const { return peek().spelling == spelling; }
  bool takes(std::string_view spelling);
  void expect(std::string_view spelling);
  std::string take_name();

  [[noreturn]] void refuse_for(std::string_view wanted) const;

 private:
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
};

}  // namespace troupe::jinja
