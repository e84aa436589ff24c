#pragma once

#include <cstddef>
#include <iterator>
#include <list>
#include <unordered_map>
#include <utility>

namespace troupe {

/// Values by their keys. When their sizes add up to more than its limit, it forgets those that were
/// used longest ago. Its user guards it.
template <class Key, class Mapped, template <class...> class Index = std::unordered_map>
class LruCache {
 public:
  struct Entry {
    Key key;
    Mapped value;
    std::size_t size;
  };
  using Entries = std::list<Entry>;

  explicit LruCache(std::size_t limit) : limit_(limit) {}

  std::size_t size() const { return size_; }

  /// Null if there is none.
  const Mapped* find(const Key& key) {
    if (entries_.empty() || entries_.front().key != key) {
      const auto found = index_.find(key);
      if (found == index_.end()) return nullptr;
      entries_.splice(entries_.begin(), entries_, found->second);
    }
    return &entries_.front().value;
  }

  /// Returns what it does not keep, so that the caller can destroy that outside a lock.
  Entries add(const Key& key, Mapped value, std::size_t size = 1) {
    Entries spare;
    spare.push_back({key, std::move(value), size});
    if (find(key) != nullptr || size > limit_) return spare;
    index_.emplace(key, spare.begin());
    entries_.splice(entries_.begin(), spare);
    for (size_ += size; size_ > limit_; size_ -= spare.back().size) {
      index_.erase(entries_.back().key);
      spare.splice(spare.end(), entries_, std::prev(entries_.end()));
    }
    return spare;
  }

 private:
  std::size_t limit_;
  std::size_t size_ = 0;
  /// The latest first.
  Entries entries_;
  Index<Key, typename Entries::iterator> index_;
};

}  // namespace troupe
