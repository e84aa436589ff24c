#include "actors/cluster/worker/weight_cache.hpp"

namespace troupe::actors {

Tensor WeightCache::find(const Digest& digest) {
  const auto found = index_.find(digest);
  if (found == index_.end()) return {};
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->second;
}

void WeightCache::add(const Digest& digest, const Tensor& tensor) {
  if (find(digest) || tensor.bytes().size() > limit_) return;
  entries_.emplace_front(digest, tensor);
  index_.emplace(digest, entries_.begin());
  for (bytes_ += tensor.bytes().size(); bytes_ > limit_; entries_.pop_back()) {
    bytes_ -= entries_.back().second.bytes().size();
    index_.erase(entries_.back().first);
  }
}

}  // namespace troupe::actors
