#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace troupe::text {

using Ids = std::vector<std::int64_t>;

/// Tokens and their ids, each way round.
class Vocabulary {
 public:
  /// Finding a token in a text takes time for its length, at every position.
  static constexpr std::size_t longest_token = 4096;

  /// Throws for a negative id, or a token that is too long.
  void add(const std::string& token, std::int64_t id);

  std::optional<std::int64_t> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found != ids_.end() ? std::optional(found->second) : std::nullopt;
  }
  /// Throws if there is none. `role` says what names the token.
  std::int64_t required_id(std::string_view token, std::string_view role) const;
  /// Null if there is none.
  const std::string* token_of(std::int64_t id) const {
    const auto found = tokens_.find(id);
    return found != tokens_.end() ? found->second : nullptr;
  }

  /// Appends the tokens "<0xE2>" and so on for these bytes, if it has them all, and says so.
  bool spell_in_bytes(std::string_view bytes, Ids& ids) const;

  Vocabulary() = default;
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, std::int64_t, Hash, std::equal_to<>> ids_;
  std::unordered_map<std::int64_t, const std::string*> tokens_;
};

}  // namespace troupe::text
