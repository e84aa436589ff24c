#pragma once

#include <list>
#include <map>

#include "actors/cluster/transport/crypto.hpp"

namespace troupe::actors {

/// Tensors by their digests. Past its limit, it forgets those that were used longest ago.
class WeightCache {
 public:
  explicit WeightCache(std::size_t limit) : limit_(limit) {}

  /// Null if it is not here.
  Tensor find(const Digest& digest);
  /// The digest has been checked.
  void add(const Digest& digest, const Tensor& tensor);

  std::size_t bytes() const { return bytes_; }

 private:
  using Entries = std::list<std::pair<Digest, Tensor>>;

  std::size_t limit_;
  std::size_t bytes_ = 0;
  /// The latest is first.
  Entries entries_;
  std::map<Digest, Entries::iterator> index_;
};

}  // namespace troupe::actors
