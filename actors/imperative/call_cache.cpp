#include "actors/imperative/call_cache.hpp"

namespace troupe::actors {

const std::shared_ptr<Site>* SiteCache::find(const std::string& key) {
  if (entries_.empty() || entries_.front().key != key) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  return &entries_.front().site;
}

std::shared_ptr<Site> SiteCache::add(const std::string& key, std::shared_ptr<Site> site) {
  if (by_key_.contains(key)) return site;
  std::list<Entry> fresh{{key, std::move(site)}};
  by_key_.emplace(fresh.front().key, fresh.begin());
  entries_.splice(entries_.begin(), fresh);
  if (entries_.size() <= most_sites) return nullptr;
  std::shared_ptr<Site> oldest = std::move(entries_.back().site);
  by_key_.erase(entries_.back().key);
  entries_.pop_back();
  return oldest;
}

}  // namespace troupe::actors
