#include "actors/imperative/call_cache.hpp"

namespace troupe::actors {

const std::shared_ptr<CompiledCall>* CallCache::find(const std::string& key) {
  if (entries_.empty() || entries_.front().key != key) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  return &entries_.front().compiled;
}

std::shared_ptr<CompiledCall> CallCache::add(const std::string& key,
                                             std::shared_ptr<CompiledCall> compiled) {
  if (by_key_.contains(key)) return compiled;
  std::list<Entry> fresh{{key, std::move(compiled)}};
  by_key_.emplace(fresh.front().key, fresh.begin());
  entries_.splice(entries_.begin(), fresh);
  if (entries_.size() <= most_calls) return nullptr;
  std::shared_ptr<CompiledCall> oldest = std::move(entries_.back().compiled);
  by_key_.erase(entries_.back().key);
  entries_.pop_back();
  return oldest;
}

}  // namespace troupe::actors
