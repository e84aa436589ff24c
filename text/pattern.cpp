#include "text/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "text/refuse.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

std::string message_for(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// PCRE2's `\s` also takes U+180E, which Unicode and Hugging Face's engines do not.
std::string with_unicode_spaces(std::string_view expression) {
  std::string exact;
  for (std::size_t at = 0; at < expression.size(); ++at) {
    const std::string_view next = expression.substr(at, expression[at] == '\\' ? 2 : 1);
    exact += next == R"(\s)" ? R"(\p{White_Space})" : next == R"(\S)" ? R"(\P{White_Space})" : next;
    at += next.size() - 1;
  }
  return exact;
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  return {with_unicode_spaces(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C};
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern::Pattern(std::string_view expression, unsigned flags) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                            flags | PCRE2_UTF, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_)
    refuse(ErrorCode::unsupported, "the pattern \"{}\": {}", expression, message_for(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Pattern::scan(std::string_view text,
                   const std::function<void(std::string_view, bool)>& visit) const {
  if (text.empty()) return;
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* const span = pcre2_get_ovector_pointer(match.get());
  std::size_t done = 0;
  for (std::size_t from = 0; from <= text.size();) {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), from, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0)
      refuse(ErrorCode::invalid_argument, "a pattern gave up on the text: {}", message_for(status));
    const auto [start, end] = std::pair(span[0], span[1]);
    // An empty match does not count just after another.
    if (start < end || start > done || from == 0) {
      if (start > done) visit(text.substr(done, start - done), false);
      visit(text.substr(start, end - start), true);
      done = end;
    }
    from = end;
    if (start == end)
      from += end < text.size() ? first_character(text.substr(end)).bytes.size() : 1;
  }
  if (done < text.size()) visit(text.substr(done), false);
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  scan(text, [&](std::string_view part, bool matches) { result += matches ? replacement : part; });
  return result;
}

bool Pattern::occurs_in(std::string_view text) const {
  bool found = false;
  scan(text, [&](std::string_view /*part*/, bool matches) { found |= matches; });
  return found;
}

}  // namespace troupe::text
