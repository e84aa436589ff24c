#pragma once

#include "actors/cluster/client/remote_call.hpp"

namespace troupe::actors {

class Cluster;
class Replica;

/// Sees to it that a call finds its resident inputs. One that is on another worker is read from
/// there, and one that is lost is computed again, by replaying the calls since its last snapshot.
class Residents {
 public:
  explicit Residents(Cluster& cluster);
  ~Residents();

  /// Any thread may call it for a new holding.
  std::shared_ptr<Claim> claim(const std::shared_ptr<Holding>& holding) const;

  // The rest is for the network's thread.

  /// Whether the shards that read the call's resident inputs hold all but its captures.
  bool are_on(const RemoteCall& call, const Replica& replica) const;
  /// Says whether the call can start there now, or with null, whether the client has its inputs. If
  /// not, the call is submitted again later. Throws `state_lost` if an input cannot be restored.
  bool gather(RemoteCall& call, const Replica* replica);
  /// Gives a shard the resident inputs that `RemoteCall::fill` has left blank.
  void supply(const RemoteCall& call, const ir::Shard& shard, protocol::Feed& feed);

  /// For the outputs of an attempt at a call, of which only those in `keeping` will stay.
  std::shared_ptr<Claim> open(const RemoteCall& call, std::shared_ptr<const Keepers> keepers,
                              protocol::Keeping& keeping);
  /// After the attempt has succeeded, in so many seconds.
  void close(RemoteCall& call, std::shared_ptr<Claim> claim, double seconds) const;
  /// Has the workers drop what nobody claims any more.
  void release_unclaimed();

  void take(std::size_t worker, protocol::Contents& contents);
  void note_loss(std::size_t worker);
  void drop_stopped_calls();
  void stop(const Error& why);

  /// How many calls wait for their inputs, and whether any of those has been lost before.
  std::size_t waiting() const;
  bool has_replays() const;

 private:
  class Replay;

  /// A holding is read from one worker, or is computed again.
  struct Errand {
    std::shared_ptr<Claim> claim;
    std::vector<RemoteCall*> waiters{};
    std::optional<std::size_t> worker{};
    std::vector<std::uint32_t> numbers{};
    std::unique_ptr<Replay> replay{};
  };
  using Errands = std::map<std::uint64_t, Errand>;

  bool is_held(const Resident& resident, std::size_t worker) const;
  bool is_on(const Resident& resident, std::size_t input, const Replica& replica) const;
  /// The errand that brings these tensors of one holding nearer.
  Errand& errand_for(std::span<const Resident> missing);
  void conclude_replay(std::uint64_t errand);
  /// Its waiters fail with `error`, or else try again.
  void finish(Errands::iterator errand, const Error* error);
  bool is_snapshot_due(const RemoteCall& call) const;
  void add_session(Holding& holding, std::size_t worker) const;

  Cluster& cluster_;
  const std::shared_ptr<Unclaimed> unclaimed_ = std::make_shared<Unclaimed>();
  /// Oldest first.
  Errands errands_;
  std::unordered_map<const Holding*, Errand*> errand_of_;
  /// Holdings and errands are numbered together.
  std::uint64_t last_id_ = 0;
};

}  // namespace troupe::actors
