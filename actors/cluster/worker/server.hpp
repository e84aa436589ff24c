#pragma once

#include <unordered_map>

#include "actors/cluster/transport/network.hpp"
#include "actors/cluster/worker/holdings.hpp"
#include "actors/cluster/worker/shard_loader.hpp"
#include "troupe/worker.hpp"

namespace troupe::actors {

class Examination;
class HostedShard;

/// What a `Worker` is a handle to: its connections, and the shards that they have loaded. All but
/// its constants belongs to the network's thread.
class Server final : public ProcessBound,
                     public Tenant,
                     public Link::Owner,
                     public std::enable_shared_from_this<Server> {
 public:
  Server(std::shared_ptr<RuntimeCore> core, std::string listening_on, const WorkerOptions& given);
  ~Server();

  void open(Descriptor& listening);
  /// What it returns is ready once no shard and no holding is left.
  Completion& drain();
  void tick() override;
  void stop() override;
  WorkerCounters count() const;
  protocol::Report report() const;

  /// One for a shard that is not here is stale, and is dropped.
  void feed(protocol::Feed& feed, const std::optional<Error>& shortage);

  const std::shared_ptr<RuntimeCore> runtime;
  Network& network;
  const std::string address;
  const std::uint64_t incarnation = random_id();
  WeightCache cache;
  WorkerCounters counters;
  /// The most that it has been seen to reach, or 0.
  double gigaflops = 0;
  /// How long its shards have had calls running since the last tick.
  std::chrono::nanoseconds busy{};

 private:
  struct Session {
    std::shared_ptr<Link> link;
    std::size_t weight_bytes = 0;
    protocol::Status told{};
    Holdings holdings{};
    std::shared_ptr<Examination> examination{};
  };

  void receive(Link& link, protocol::Message& message,
               const std::optional<Error>& shortage) override;
  void closed(Link& link, const Error& why) override;

  void welcome(Descriptor& connection);
  void take(Session& session, protocol::Load& load, const std::optional<Error>& shortage);
  void take(Session& session, protocol::Feed& given, const std::optional<Error>& shortage);
  void take(Session& session, protocol::Hold& hold, const std::optional<Error>& shortage);
  void take(Session& session, const protocol::Unload& order);
  void take(Session& session, const protocol::Release& release);
  void take(Session& session, const protocol::Read& read);
  void take(Session& session, const protocol::Inquiry& inquiry);
  static void take(Session& session, const protocol::Probe& probe);
  void require_places_for(const protocol::Load& load) const;
  /// Null unless `link` loaded it.
  HostedShard* shard_of(const Link& link, ShardId id) const;
  void unload(ShardId id);
  /// Tells a session its status, or each of them, if that has changed.
  void inform(Session& session) const;
  void inform_all();

  const std::size_t weight_limit_;
  const std::size_t max_connections_;
  /// Null once it drains.
  caf::intrusive_ptr<Door> door_;
  Completion drained_;
  double load_ = 0;
  TimePoint last_tick_ = TimePoint::clock::now();
  std::unordered_map<const Link*, Session> sessions_;
  std::unordered_map<ShardId, std::shared_ptr<HostedShard>> shards_;
};

}  // namespace troupe::actors
