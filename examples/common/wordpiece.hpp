#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace examples {

/// The tokeniser of uncased BERT models.
class WordPiece {
 public:
  /// The file has a token on each line.
  explicit WordPiece(const std::filesystem::path& vocabulary);

  /// The tokens of UTF-8 text between [CLS] and [SEP], cut short at `limit` in all.
  std::vector<std::int64_t> encode(std::string_view text, std::size_t limit) const;

 private:
  void append_pieces(const std::string& word, std::vector<std::int64_t>& tokens) const;

  std::unordered_map<std::string, std::int64_t> ids_;
};

}  // namespace examples
