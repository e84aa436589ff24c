#include "text/jinja/lexer.hpp"

#include <charconv>

#include "text/unicode.hpp"

namespace troupe::jinja {
namespace {

constexpr std::size_t most_source_bytes = 1 << 20;
constexpr std::size_t longest_name = 255;
constexpr std::size_t nowhere = std::string_view::npos;
constexpr std::string_view digits = "0123456789";
constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// As Jinja takes it: with plain line breaks, and without the last.
std::string normalized(std::string_view source) {
  require_within(source.size(), most_source_bytes, "bytes in a template");
  text::require_valid(source);
  if (source.starts_with("\uFEFF")) source.remove_prefix(3);
  std::string plain;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> read() && {
    while (!rest_.empty()) {
      std::size_t tag = rest_.find('{');
      while (tag != nowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") == nowhere)
        tag = rest_.find('{', tag + 1);
      read_data(std::min(tag, rest_.size()));
      if (!rest_.empty()) read_tag();
    }
    tokens_.push_back({Token::Kind::end, line_});
    return std::move(tokens_);
  }

 private:
  std::string_view advance(std::size_t count) {
    const std::string_view part = rest_.substr(0, count);
    rest_.remove_prefix(part.size());
    Budget::reach(line_ += static_cast<int>(std::ranges::count(part, '\n')));
    return part;
  }
  std::string_view passed() const { return source_.substr(0, source_.size() - rest_.size()); }
  bool skips(std::string_view text) {
    return rest_.starts_with(text) && !advance(text.size()).empty();
  }
  void skip_space() { advance(rest_.size() - text::strip_left(rest_).size()); }
  void add_sign(std::string_view sign) {
    tokens_.push_back({Token::Kind::sign, line_, std::string(sign)});
  }

  void read_data(std::size_t size) {
    const bool starts_line = passed().empty() || passed().ends_with('\n');
    std::string_view data = advance(size);
    const std::string_view opening = rest_.substr(0, 3);
    if (opening.size() == 3 && opening[2] == '-') {
      data = text::strip_right(data);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const std::size_t line = data.rfind('\n') + 1;
      if ((line > 0 || starts_line) && text::strip_left(data.substr(line)).empty())
        data = data.substr(0, line);
    }
    if (!data.empty()) tokens_.push_back({Token::Kind::data, line_, "", Value::of(data)});
  }

  void read_tag() {
    const std::string_view opening = advance(2);
    const std::string closing{opening == "{{" ? '}' : opening[1], '}'};
    if (!skips("-")) skips("+");
    if (opening == "{#") {
      const std::size_t end = rest_.find(closing);
      if (end == nowhere) fault("a comment is not closed");
      const std::string_view comment = advance(end);
      advance(2);
      if (comment.ends_with('-')) return skip_space();
      if (!comment.ends_with('+')) skips("\n");
      return;
    }
    add_sign(opening);
    for (brackets_ = 0; skip_space(), brackets_ > 0 || !skips_closing(closing);) read_token();
    add_sign(closing);
  }

  bool skips_closing(const std::string& closing) {
    if (skips('-' + closing)) return skip_space(), true;
    if (closing == "%}" && skips("+%}")) return true;
    if (!skips(closing)) return false;
    if (closing == "%}") skips("\n");
    return true;
  }

  void read_token() {
    if (rest_.empty()) fault("a tag is not closed");
    const char first = rest_.front();
    if (first == '"' || first == '\'') return read_string();
    if (digits.find(first) != nowhere) return read_number();
    if (name_characters.find(first) != nowhere) {
      const std::string_view name = advance(rest_.find_first_not_of(name_characters));
      require_within(name.size(), longest_name, "characters in a name");
      return tokens_.push_back({Token::Kind::name, line_, std::string(name)});
    }
    for (const std::string_view sign : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (skips(sign)) return add_sign(sign);
    }
    if (first == '(' || first == '[' || first == '{') ++brackets_;
    if (first == ')' || first == ']' || first == '}') --brackets_;
    add_sign(advance(text::first_character(rest_).bytes.size()));
  }

  void read_number() {
    const auto ends_digits = [&](std::size_t from) {
      return std::min(rest_.find_first_not_of(digits, from), rest_.size());
    };
    const std::size_t whole = ends_digits(0);
    // After a dot it is an index, as in `rows.0.1`.
    const bool is_real =
        !tokens_.back().spelling.ends_with('.') &&
        (rest_.substr(whole).starts_with('e') ||
         (rest_.substr(whole).starts_with('.') && ends_digits(whole + 1) > whole + 1));
    const auto read = [&](auto number) {
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
      if (error != std::errc()) fault("a number is out of range");
      advance(end - rest_.data());
      tokens_.push_back({Token::Kind::literal, line_, "", number});
    };
    is_real ? read(0.0) : read(std::int64_t{0});
  }

  void read_string() {
    const std::string_view quote = advance(1);
    std::string bytes;
    while (!skips(quote)) {
      if (rest_.empty()) fault("a string is not closed");
      skips("\\") ? read_escape(bytes) : bytes.push_back(advance(1).front());
    }
    tokens_.push_back({Token::Kind::literal, line_, "", Value::of(bytes)});
  }

  /// Python's, after the backslash.
  void read_escape(std::string& bytes) {
    if (rest_.empty() || skips("\n")) return;
    if (const std::size_t place = std::string_view("\\'\"abfnrtv").find(rest_.front());
        place != nowhere) {
      advance(1);
      return bytes.push_back("\\'\"\a\b\f\n\r\t\v"[place]);
    }
    const std::size_t hexadecimals = skips("x") ? 2 : skips("u") ? 4 : skips("U") ? 8 : 0;
    const std::string_view number = rest_.substr(0, hexadecimals > 0 ? hexadecimals : 3);
    std::uint32_t code = 0;
    const char* const end = std::from_chars(number.data(), number.data() + number.size(), code,
                                            hexadecimals > 0 ? 16 : 8)
                                .ptr;
    const std::size_t length = advance(end - number.data()).size();
    if (length < hexadecimals || code > 0x10FFFF) fault("a string has a faulty escape");
    text::append_character(bytes, length > 0 ? code : '\\');
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  /// How many are open. Inside them, "}}" does not end a tag.
  int brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

Tokens::Tokens(std::string_view source) : tokens_(Lexer(normalized(source)).read()) {}

const Token& Tokens::peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& Tokens::take() {
  const Token& token = peek();
  Budget::reach(token.line);
  ++next_;
  return token;
}

bool Tokens::takes(std::string_view spelling) {
  if (!sees(spelling)) return false;
  take();
  return true;
}

void Tokens::expect(std::string_view spelling) {
  if (!takes(spelling)) refuse_for(fmt::format("\"{}\"", spelling));
}

std::string Tokens::take_name() {
  if (peek().kind != Token::Kind::name) refuse_for("a name");
  return take().spelling;
}

void Tokens::refuse_for(std::string_view wanted) const {
  const Token& found = peek();
  Budget::reach(found.line);
  if (sees("**")) lack("operator", "**");
  fault("it has {} where it needs {}",
        found.kind == Token::Kind::end ? "its end"
        : found.spelling.empty()       ? std::string(found.value.description())
                                       : fmt::format("{:?}", found.spelling),
        wanted);
}

}  // namespace troupe::jinja
