#pragma once

#include "actors/cluster/worker/collective.hpp"
#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// An AllReduce node. It holds no thread while it waits, so the backward pass goes on meanwhile.
///
/// A small or a sparse tensor goes whole to every worker. A large one takes two rounds: each worker
/// sums one slice, and then sends that to the others. Sums go in the order of the ranks, so every
/// worker gets the same bits.
class AllReduceActor final : public NodeActor, private Waiter {
 public:
  using NodeActor::NodeActor;

 private:
  enum class Round : std::uint8_t { none, whole, slices, sums };

  void fire(ExecutionUnit& unit) noexcept override;
  void wake(ExecutionUnit* /*unit*/) noexcept override { schedule(nullptr); }

  /// Goes as far as it can, and returns whether it has to wait.
  bool advance();
  bool start(Collective& team, Round round, std::vector<Value> values);
  std::int64_t exchange_number() const;

  Round round_ = Round::none;
  /// The input, and then the output.
  Value value_;
};

}  // namespace troupe::actors
