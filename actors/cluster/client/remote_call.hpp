#pragma once

#include "actors/cluster/client/holding.hpp"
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

  /// Whether it goes on from what an earlier call has left on the workers.
  bool continues() const {
    return std::ranges::any_of(
        residents, [](const Resident& each) { return each.holding && !each.holding->is_capture; });
  }

  /// Without one, the call only fetches its resident inputs, which become its outputs.
  std::optional<std::size_t> subgraph;
  /// They are kept to the end, in case it has to be run again.
  std::vector<Value> inputs;
  /// Empty, or one for each input. Whoever submits the call has a claim on each holding.
  std::vector<Resident> residents;
  /// The outputs of its model that a stream feeds back.
  std::span<const ir::Carry> feedback;
  /// In order. Its service adds those that the subgraph always leaves.
  std::vector<Stay> stays;
  Affinity* affinity = nullptr;
  bool is_traced = false;
  /// In place of running the subgraph.
  bool reads_states = false;
  /// How many of its attempts have been lost.
  int losses = 0;

  /// It comes when the outputs or the ending have been set.
  Completion ended;
  std::vector<Value> outputs;
  /// Null unless some outputs have stayed, which are then the holding's entries.
  std::shared_ptr<Claim> kept;
  Payload ending;
  NamedValues states;
  /// By shard, if it is traced.
  std::vector<ShardTimeline> timelines;

 protected:
  ~RemoteCall() = default;
};

/// One that belongs to no request, and that a thread waits for.
class PlainCall final : public RemoteCall {
 public:
  bool is_stopped() const override { return false; }

  /// Throws its failure.
  void wait() {
    ended.wait();
    if (ending.failure) throw Error(*ending.failure);
  }
};

/// Ends the waiting calls that have been stopped, and takes them out.
void skip_stopped(auto& calls) {
  erase_if(calls, [](RemoteCall* call) {
    const bool is_stopped = call->is_stopped();
    if (is_stopped) call->skip();
    return is_stopped;
  });
}

}  // namespace troupe::actors
