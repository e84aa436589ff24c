#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace troupe::text {

/// A regular expression over Unicode text. Threads may share one.
class Pattern {
 public:
  /// Throws `unsupported` if PCRE2 cannot compile it.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// Passes on all of `text` in order, as the matches and what lies between them.
  void scan(std::string_view text,
            const std::function<void(std::string_view part, bool matches)>& visit) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  bool occurs_in(std::string_view text) const;

 private:
  Pattern(std::string_view expression, unsigned flags);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace troupe::text
