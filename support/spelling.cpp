#include "support/spelling.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "support/fail.hpp"

namespace troupe {
namespace {

bool is_same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Levenshtein's distance, without regard to case.
std::size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column <= b.size(); ++column) {
      const std::size_t replacing = diagonal + (is_same_letter(letter, b[column - 1]) ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replacing, diagonal + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  constexpr std::size_t longest_word = 256;
  if (word.size() > longest_word) return "";
  std::string_view nearest;
  std::size_t best = word.size();
  for (const std::string_view candidate : candidates) {
    const std::size_t shared = std::min(word.size(), candidate.size());
    std::size_t edits = edits_between(word, candidate);
    const bool is_near = 2 * edits <= std::max(word.size(), candidate.size());
    // One that is only longer or shorter, as Convolution is beside Conv, counts as fairly near.
    const bool is_stem = shared >= 3 && edits == std::max(word.size(), candidate.size()) - shared &&
                         edits_between(word.substr(0, shared), candidate.substr(0, shared)) == 0;
    if (is_stem) edits = std::min<std::size_t>(edits, 2);
    if ((!is_near && !is_stem) || edits >= best) continue;
    best = edits;
    nearest = candidate;
  }
  return nearest.empty() ? "" : fmt::format("; did you mean {}?", in_quotes(nearest));
}

}  // namespace troupe
