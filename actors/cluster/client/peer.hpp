#pragma once

#include <unordered_map>

#include "actors/cluster/transport/link.hpp"

namespace troupe::actors {

class Cluster;
class Replica;

/// One worker, as a model's cluster knows it. It connects again and again while the worker is lost.
class Peer final : public Link::Owner, public std::enable_shared_from_this<Peer> {
 public:
  Peer(Cluster& cluster, std::string name) : address(std::move(name)), cluster_(cluster) {}

  void tick();
  void dial();

  bool is_connected() const { return status_.has_value(); }
  /// Blank while it is not connected.
  protocol::Status status() const { return status_.value_or(protocol::Status()); }
  /// Whether it should be given shards and calls.
  bool is_usable() const { return status_ && !status_->is_draining && shunned_ticks_ == 0; }
  /// Why it is not usable, or why it last was not.
  const Error& trouble() const { return trouble_; }
  /// `cause` with the worker's name in front.
  Error blamed_for(const Error& cause) const;
  /// Keeps it out of use for a while, which grows each time until it is forgiven.
  void shun(const Error& why);
  void forgive();

  /// Throws as `Link::send` does.
  void send(const protocol::Message& message);
  std::chrono::nanoseconds clock_lead() const { return link_->clock_lead(); }

  const std::string address;
  /// The replicas that have shards there.
  std::unordered_map<ShardId, Replica*> shards;

 private:
  static constexpr int first_shunning = 4;

  void receive(Link& link, protocol::Message& message,
               const std::optional<Error>& shortage) override;
  void closed(Link& link, const Error& why) override;
  void take_status(const protocol::Status& status);

  Cluster& cluster_;
  /// Null between attempts.
  std::shared_ptr<Link> link_;
  std::optional<protocol::Status> status_;
  Error trouble_{ErrorCode::no_worker, "not connected yet"};
  bool was_lost_ = false;
  int ticks_until_dialling_ = 0;
  int shunned_ticks_ = 0;
  int next_shunning_ = first_shunning;
};

}  // namespace troupe::actors
