#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace troupe::text {

/// Finds the keys that a text starts with.
class Trie {
 public:
  bool empty() const { return edges_.empty(); }

  /// It replaces the value of an equal key. An empty key is never found.
  void insert(std::string_view key, std::int64_t value) {
    std::size_t node = 0;
    for (const char byte : key) {
      node = edges_.try_emplace(edge(node, byte), values_.size()).first->second;
      if (node == values_.size()) values_.push_back(none);
    }
    values_[node] = value;
  }

  /// Calls `visit(length, value)` for each, from the shortest on.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    std::size_t node = 0;
    for (std::size_t length = 1; length <= text.size(); ++length) {
      const auto next = edges_.find(edge(node, text[length - 1]));
      if (next == edges_.end()) return;
      node = next->second;
      if (values_[node] != none) visit(length, values_[node]);
    }
  }

  struct Match {
    /// 0 if there is none.
    std::size_t length = 0;
    std::int64_t value = 0;
  };
  Match longest_prefix(std::string_view text) const {
    Match longest;
    for_each_prefix(text,
                    [&](std::size_t length, std::int64_t value) { longest = {length, value}; });
    return longest;
  }

 private:
  static constexpr std::int64_t none = -1;

  static std::size_t edge(std::size_t node, char byte) {
    return node << 8 | static_cast<unsigned char>(byte);
  }

  std::unordered_map<std::size_t, std::size_t> edges_;
  std::vector<std::int64_t> values_{none};
};

}  // namespace troupe::text
