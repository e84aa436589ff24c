#pragma once

#include "actors/cluster/worker/holdings.hpp"
#include "actors/model/runtime_core.hpp"

namespace troupe::actors {

class Signature;

/// The outputs of one call of a shard, by where they go.
struct Yield {
  /// The rest is empty if there is one.
  std::optional<Error> error{};
  std::vector<Value> outputs{};
  std::vector<protocol::Slot> results{};
  /// For each of the shard's forwards.
  std::vector<std::vector<protocol::Slot>> forwarded{};
  std::vector<Held> kept{};
};

/// Where a shard's outputs go. It never changes, so the thread that ends a call does the copying
/// and converting, and the network's does not.
class Outlets {
 public:
  Outlets(const protocol::Load& load, const Signature& signature, RuntimeCore& runtime);

  /// For each output, whether it is to stay a cache.
  std::vector<bool> caches_for(const protocol::Keeping& keeping) const;
  Yield sort(const Result& result, const protocol::Keeping& keeping) const;

 private:
  struct Outlet {
    DType dtype;
    /// The dtype in which it is a cache, if it can be one.
    std::optional<DType> cache;
    bool is_narrowed = false;
  };

  protocol::Slot fed(std::uint32_t number, const Value& value) const;

  RuntimeCore& runtime_;
  const DType halves_;
  const ir::Handovers results_;
  const std::vector<protocol::Forward> forwards_;
  std::vector<Outlet> outlets_;
};

/// A tensor as it leaves a worker: contiguous, on the CPU and of the dtype that the client knows.
Tensor for_sending(RuntimeCore& runtime, const Tensor& tensor, DType dtype);
/// Gives those of the slots that were narrowed their 32 bits again.
void widen(RuntimeCore& runtime, std::span<protocol::Slot> slots);

}  // namespace troupe::actors
