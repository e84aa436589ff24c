#pragma once

#include <deque>
#include <map>

#include "actors/cluster/transport/protocol.hpp"
#include "support/lru_cache.hpp"

namespace troupe::actors {

class LoadedModel;
class RuntimeCore;

/// Weights whose digests have been checked. Its sizes are in bytes.
using WeightCache = LruCache<Digest, Tensor, std::map>;

/// Collects the weights of a shard on its worker, and then compiles it.
class ShardLoader {
 public:
  /// It takes the graph and the weights' labels out of `load`.
  ShardLoader(protocol::Load& load, WeightCache& cache);

  /// The number of a weight to ask for now. Only a few are on their way at once, so that the client
  /// need not hold them all.
  std::optional<std::uint32_t> next_to_fetch();
  /// Throws unless it is the one that was asked for first.
  void take(protocol::Weight& weight);
  bool has_all() const { return wanted_.empty(); }

  /// It checks the digests first. For another thread than the network's, as it takes long.
  std::shared_ptr<LoadedModel> compile(const std::shared_ptr<RuntimeCore>& runtime);
  /// Does nothing unless `compile` found the digests right.
  void add_to(WeightCache& cache) const;

 private:
  using Weights = std::map<Digest, Tensor>;

  wire::Parcel graph_;
  std::vector<protocol::WeightLabel> labels_;
  CompileOptions options_;
  Weights cached_;
  Weights fetched_;
  bool are_checked_ = false;

  /// The first `asked_` of them are on their way.
  std::deque<std::uint32_t> wanted_;
  std::size_t asked_ = 0;
  std::size_t asked_bytes_ = 0;
};

std::size_t bytes_of(const protocol::WeightLabel& label);

}  // namespace troupe::actors
