#pragma once

#include <array>
#include <unordered_set>

#include "text/tokenizer/steps.hpp"
#include "text/tokenizer/trie.hpp"
#include "text/tokenizer/vocabulary.hpp"
#include "troupe/tokenizer.hpp"

namespace troupe::text {

/// The tokens that are looked for in the text before the model sees it.
class AddedTokens {
 public:
  AddedTokens(const Json& list, const Vocabulary& of_model, const Normalizer& normalize);

  std::optional<std::int64_t> id_of(std::string_view token) const { return written_.id_of(token); }
  /// As it is looked for, so perhaps normalised. Null if there is none.
  const std::string* token_of(std::int64_t id) const { return sought_.token_of(id); }
  bool is_special(std::int64_t id) const { return special_.contains(id); }

  /// A file says of each token whether to look for it before the text is normalised, or after.
  enum class Sought : std::uint8_t { as_written, normalized, as_written_or_special };

  /// Appends the ids of such tokens in `text`, and calls `encode` in turn for what lies between
  /// them. A special token counts only where `is_trusted` says so.
  void split(std::string_view text, Sought sought, const std::function<bool(TextRange)>& is_trusted,
             Ids& ids, const std::function<void(std::string_view)>& encode) const;

 private:
  struct Token {
    std::int64_t id;
    /// Whether it counts only with no letter or digit beside it.
    bool is_word;
    /// Whether it takes the white space on that side with it.
    bool strips_left;
    bool strips_right;
  };

  Vocabulary written_;
  Vocabulary sought_;
  std::unordered_set<std::int64_t> special_;
  std::vector<Token> tokens_;
  Trie& keys_of(Sought sought) { return keys_.at(static_cast<std::size_t>(sought)); }

  /// For each way of looking. They hold positions in `tokens_`.
  std::array<Trie, 3> keys_;
  Pattern word_character_;
};

}  // namespace troupe::text
