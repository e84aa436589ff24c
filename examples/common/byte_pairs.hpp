#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace examples {

/// The tokeniser of GPT-2: byte-level byte-pair encoding.
class BytePairs {
 public:
  /// Takes a model's `vocab.json` and `merges.txt`.
  BytePairs(const std::filesystem::path& vocabulary, const std::filesystem::path& merges);

  /// The tokens of UTF-8 text.
  std::vector<std::int64_t> encode(std::string_view text) const;
  /// A token's bytes, which may be only a part of a character.
  const std::string& decode(std::int64_t token) const { return bytes_.at(token); }

 private:
  void append_tokens(std::string_view word, std::vector<std::int64_t>& tokens) const;

  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> bytes_;
  /// The lower a pair's rank, the sooner it is merged.
  std::map<std::pair<std::string, std::string>, std::size_t> ranks_;
};

}  // namespace examples
