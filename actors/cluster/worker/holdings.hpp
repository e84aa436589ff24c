#pragma once

#include <unordered_map>

#include "actors/cluster/transport/protocol.hpp"

namespace troupe::actors {

/// A tensor that stays on a worker.
struct Held {
  std::uint32_t number;
  /// It may be a cache, in 16 bits, or on a GPU.
  Tensor tensor;
  /// The one that the client knows it by.
  DType dtype;
};

/// The tensors that a worker keeps for one connection, until they are released or that closes.
class Holdings {
 public:
  /// Adds to what it has under that name. Throws if the connection then has too many.
  void add(HoldingId id, std::vector<Held> tensors);
  /// The same for what has come in a message. With a `shortage`, that is what a `find` throws.
  void add(HoldingId id, std::span<protocol::Slot> values, const std::optional<Error>& shortage);
  void release(std::span<const HoldingId> ids);

  /// Throws if it has no such tensor.
  const Held& find(HoldingId id, std::uint32_t number) const;
  Tensor recall(const protocol::Recall& recall) const;

  bool empty() const { return holdings_.empty(); }
  std::size_t bytes() const { return bytes_; }

 private:
  struct Holding {
    /// In the order of their numbers.
    std::vector<Held> tensors;
    std::optional<Error> shortage;
  };

  std::unordered_map<HoldingId, Holding> holdings_;
  std::size_t tensor_count_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace troupe::actors
