#pragma once

#include "actors/cluster/client/pace.hpp"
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

  Replica(Service& service, std::vector<ir::Shard> shards);

  void load();
  void start(RemoteCall& call);
  /// Ends the calls that have been stopped, and tells the workers.
  void drop_stopped_calls();
  void tick();
  /// Retires it if one of its workers leaves, and ends it once it has retired.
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
  /// Its workers, in the order of their numbers.
  const std::vector<std::size_t>& team() const { return team_; }
  /// Those whose shards read this input of the subgraph.
  const std::vector<std::size_t>& readers_of(std::size_t input) const { return readers_[input]; }
  double threads() const { return static_cast<double>(threads_); }
  /// Its calls for each of its threads.
  double load_factor() const { return static_cast<double>(flights_.size()) / threads(); }
  /// A call is a credit: these bound what its shards hold for each other.
  bool has_credit(const RemoteCall& call) const;
  static std::size_t credits_for(std::size_t threads) { return 2 * threads + 2; }
  /// Whether it has a call that has been lost before.
  bool has_replays() const;
  std::size_t weight_bytes_on(std::size_t worker) const;
  void describe(std::vector<ModelPart>& shards) const;

  const std::vector<ir::Shard> layout;
  /// Since its placer last looked.
  Timings timings;
  /// Each stream that has its state here holds it too.
  const std::shared_ptr<Home> home = std::make_shared<Home>(Home{this});
  /// When its service last chose it.
  std::uint64_t last_turn = 0;

 private:
  struct Placed {
    const ir::Shard& layout;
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
    /// Null unless some of its outputs are to stay.
    std::shared_ptr<Claim> kept;
    TimePoint started = TimePoint::clock::now();
  };

  std::size_t number_of(ShardId id) const;
  void load_shard(Placed& shard);
  /// The stream whose own state the call uses, which it then remembers, or 0.
  StreamId note_stream(const RemoteCall& call);
  /// Has the workers drop the states of streams that have ended.
  void forget_ended_streams();
  /// Those of the call's outputs that can stay, as it is laid out.
  std::vector<std::uint32_t> staying_outputs(const RemoteCall& call) const;
  /// As in `protocol::Feed`.
  std::uint32_t most_running();
  void land(RemoteCall& call, Flight& flight);
  void report_interruption() const;
  void fail_because_of(Peer& culprit, const Error& why);
  /// Takes the call out of its flight, and has the shards that are still at work stop.
  RemoteCall& cancel(CallId id, Flight& flight);
  void fill_in(const Flight& flight, std::size_t number, protocol::Reply& reply) const;

  Service& service_;
  std::vector<std::size_t> team_;
  /// By input.
  std::vector<std::vector<std::size_t>> readers_;
  std::shared_ptr<const Keepers> keepers_;
  /// How many deposits its shards make for each call.
  std::size_t deposits_ = 0;
  /// Into how many it divides the steps that are under way.
  std::size_t groups_ = 1;
  /// The most calls that it has had at once, in this tick and in the one before.
  std::size_t peak_ = 0;
  std::size_t last_peak_ = 0;
  std::vector<Placed> shards_;
  std::size_t threads_ = 0;
  Phase phase_ = Phase::loading;
  CallId last_call_ = 0;
  std::map<CallId, Flight> flights_;
  std::map<StreamId, std::weak_ptr<const StreamId>> streams_;
};

}  // namespace troupe::actors
