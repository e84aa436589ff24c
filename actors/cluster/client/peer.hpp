#pragma once

#include <unordered_map>

#include "actors/cluster/transport/link.hpp"

namespace troupe::actors {

class Cluster;
class Replica;

/// One worker, as a model's cluster knows it. It connects again and again while the worker is lost.
class Peer final : public Link::Owner, public std::enable_shared_from_this<Peer> {
 public:
  enum class Membership : std::uint8_t {
    /// It has been added, and is yet to be measured.
    joining,
    member,
    /// It has been removed. Its connection stays until its tensors have had time to move.
    leaving,
  };

  Peer(Cluster& cluster, std::size_t place, std::string name)
      : number(place), address(std::move(name)), cluster_(cluster) {}

  void tick();
  void dial();

  bool is_connected() const { return status_.has_value(); }
  /// Blank while it is not connected.
  protocol::Status status() const { return status_.value_or(protocol::Status()); }
  /// Whether it should be given shards and calls.
  bool is_usable() const {
    return status_ && !is_leaving() && membership == Membership::member && shunned_ticks_ == 0;
  }
  bool is_leaving() const { return membership == Membership::leaving || status().is_draining; }
  void join();
  void leave();
  /// It grows with each connection that closes or cannot be made.
  std::uint64_t session() const { return session_; }
  /// Why it is not usable, or why it last was not.
  const Error& trouble() const { return trouble_; }
  /// `cause` with the worker's name in front.
  Error blamed_for(const Error& cause) const;
  /// Keeps it out of use for a while, which grows each time until it is forgiven.
  void shun(const Error& why);
  void forgive();

  // Both throw as `Link::send` does.
  void send(const protocol::Message& message);
  void feed(protocol::Feed feed);
  std::chrono::nanoseconds clock_lead() const { return link_->clock_lead(); }

  // These are for the holdings of this session.
  void note_holding() { ++holdings_; }
  /// The worker is told with its next feed, or at the next tick.
  void release(HoldingId holding);

  const std::size_t number;
  const std::string address;
  Membership membership = Membership::member;
  /// The replicas that have shards there.
  std::unordered_map<ShardId, Replica*> shards;

 private:
  static constexpr int first_shunning = 4;

  void receive(Link& link, protocol::Message& message,
               const std::optional<Error>& shortage) override;
  void closed(Link& link, const Error& why) override;
  void take_status(const protocol::Status& status);
  void send_releases();
  void hang_up_if_done();

  Cluster& cluster_;
  /// Null between attempts.
  std::shared_ptr<Link> link_;
  std::optional<protocol::Status> status_;
  Error trouble_{ErrorCode::no_worker, "not connected yet"};
  bool was_lost_ = false;
  std::uint64_t session_ = 1;
  std::size_t holdings_ = 0;
  std::vector<HoldingId> released_;
  int leaving_ticks_ = 0;
  int ticks_until_dialling_ = 0;
  int shunned_ticks_ = 0;
  int next_shunning_ = first_shunning;
};

}  // namespace troupe::actors
