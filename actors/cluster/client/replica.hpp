#pragma once

#include "actors/cluster/client/remote_call.hpp"

namespace troupe::actors {

class Replica;

/// Where a subgraph's state is. Only the network's thread looks inside.
struct Home {
  /// Null once it has ended.
  Replica* replica;
  std::string why_gone{};
};

class Peer;
class Service;

/// A subgraph laid out over some workers. It loads there, serves calls, and ends as a whole.
class Replica : public std::enable_shared_from_this<Replica> {
 public:
  enum class Phase : std::uint8_t {
    loading,
    serving,
    /// It takes no more calls, and ends after those that it has.
    retiring,
    ended,
  };

  /// `team` has every worker that the layout was made for, even if it got nothing.
  Replica(Service& service, std::vector<ir::Shard> layout, std::vector<std::size_t> team);

  void load();
  void start(RemoteCall& call);
  /// Ends the calls that have been stopped, and tells the workers.
  void drop_stopped_calls();
  /// Has the workers drop the states of streams that have ended.
  void forget_ended_streams();
  /// Retires it if one of its workers drains, and ends it once it has retired.
  void review();
  void retire(const Error& why);
  /// Unloads it, and hands its calls back to the service.
  void abandon(const Error& why);
  /// The same, because one of its workers is gone.
  void interrupt(const Error& why);

  void take(const protocol::Fetch& fetch);
  void take(const protocol::Loaded& loaded);
  void take(const protocol::Broken& broken);
  void take(protocol::Reply& reply);

  Phase phase() const { return phase_; }
  const std::vector<std::size_t>& team() const { return team_; }
  /// Its calls for each of its threads.
  double load_factor() const {
    return static_cast<double>(flights_.size()) / static_cast<double>(threads_);
  }
  /// A call is a credit: these bound what its shards hold for each other.
  bool has_credit() const { return flights_.size() < credits_for(threads_); }
  static std::size_t credits_for(std::size_t threads) { return 2 * threads + 2; }
  /// Whether it has a call that has been lost before.
  bool has_replays() const;
  std::size_t weight_bytes_on(std::size_t worker) const;
  void describe(std::vector<ModelPart>& shards) const;

  /// Each stream that has its state here holds it too.
  const std::shared_ptr<Home> home = std::make_shared<Home>(Home{this});
  /// When its service last chose it.
  std::uint64_t last_turn = 0;

 private:
  struct Placed {
    ir::Shard layout;
    ShardId id;
    Peer* peer;
    std::uint32_t threads;
    /// Until it is sent.
    wire::Parcel graph;
    std::vector<ir::ConstantPtr> weights;
    std::size_t weight_bytes = 0;
    bool is_loaded = false;
  };

  struct Flight {
    /// Null once it has ended, though shards are yet to reply.
    RemoteCall* call;
    std::size_t awaited;
  };

  std::size_t number_of(ShardId id) const;
  void load_shard(Placed& shard);
  /// The stream whose own state the call uses, which it then remembers, or 0.
  StreamId note_stream(const RemoteCall& call);
  void report_interruption() const;
  void fail_because_of(Peer& culprit, const Error& why);
  /// Takes the call out of its flight, and has the shards that are still at work stop.
  RemoteCall& cancel(CallId id, Flight& flight);
  void fill_in(RemoteCall& call, std::size_t number, protocol::Reply& reply) const;

  Service& service_;
  const std::vector<std::size_t> team_;
  std::vector<Placed> shards_;
  std::size_t threads_ = 0;
  Phase phase_ = Phase::loading;
  CallId last_call_ = 0;
  std::map<CallId, Flight> flights_;
  std::map<StreamId, std::weak_ptr<const StreamId>> streams_;
};

}  // namespace troupe::actors
