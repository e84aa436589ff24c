#pragma once

#include "actors/cluster/transport/timelines.hpp"
#include "actors/nodes/affinity.hpp"
#include "actors/scheduler/completion.hpp"
#include "messaging/tensor/payload.hpp"

namespace troupe::actors {

/// One run of a subgraph. From when it is submitted until it has ended, it belongs to the network's
/// thread.
class RemoteCall {
 public:
  /// Gives one of the `size` shards of a replica its values, for each attempt.
  virtual void fill(protocol::Feed& feed, const ir::Shard& shard, std::size_t /*rank*/,
                    std::size_t /*size*/) {
    feed.values = protocol::pick(inputs, shard.arguments);
  }
  virtual bool is_stopped() const = 0;

  void end_with(const Error& error) {
    ending.failure = std::make_shared<Error>(error);
    ended.complete();
  }
  void skip() {
    ending.skipped = true;
    ended.complete();
  }

  /// They are kept to the end, in case it has to be run again.
  std::vector<Value> inputs;
  Affinity* affinity = nullptr;
  bool is_traced = false;
  /// In place of running the subgraph.
  bool reads_states = false;
  /// How many of its attempts have been lost.
  int losses = 0;

  /// It comes when the outputs or the ending have been set.
  Completion ended;
  std::vector<Value> outputs;
  Payload ending;
  NamedValues states;
  /// By shard, if it is traced.
  std::vector<ShardTimeline> timelines;

 protected:
  ~RemoteCall() = default;
};

}  // namespace troupe::actors
