#pragma once

#include <deque>
#include <unordered_map>

#include "actors/cluster/transport/link.hpp"
#include "actors/cluster/worker/outlets.hpp"

namespace troupe::actors {

class LoadedModel;
class ShardLoader;
class TimelineObserver;
class TrainingState;
class Request;
class Server;

/// A shard of a client's model, on a worker. Each call is an ordinary request, which starts when
/// every sender has fed it.
class HostedShard final : public Link::Owner, public std::enable_shared_from_this<HostedShard> {
 public:
  HostedShard(Server& server, Link& owner, Holdings& holdings, protocol::Load load,
              std::size_t bytes);
  /// Cancels its requests.
  ~HostedShard();

  /// Connects to the shards that it feeds, then gets its weights, and then compiles.
  void start();

  void take(protocol::Weight& weight, const std::optional<Error>& shortage);
  void take(protocol::Feed& feed, const std::optional<Error>& shortage);
  void take(protocol::Share& share, const std::optional<Error>& shortage);
  void take(protocol::Deposit& deposit, const std::optional<Error>& shortage);
  void take(const protocol::Cancel& cancel);
  void take(const protocol::ReadStates& read);
  void take(const protocol::Forget& forget);

  std::size_t forward_count() const { return load_.forwards.size(); }
  std::size_t call_count() const { return calls_.size(); }
  ShardStatus status() const;
  /// Counts the time since it was last called, if calls were running.
  void note_busy(TimePoint now);

  /// The shard goes before the link and its holdings do.
  Link& client;
  const std::size_t weight_bytes;

 private:
  struct Call {
    std::vector<Value> inputs;
    std::uint32_t feeds = 0;
    bool is_skipped = false;
    CallId accepted = 0;
    StreamId stream = 0;
    protocol::Keeping keeping;
    std::uint32_t most_running = 0;
    std::size_t received_bytes = 0;
    /// Why it will not start.
    std::optional<Error> error;
    std::shared_ptr<TimelineObserver> observer;
    std::shared_ptr<Request> request;
  };

  // Of the links to later shards.
  void receive(Link& link, protocol::Message& message,
               const std::optional<Error>& shortage) override;
  void closed(Link& link, const Error& why) override;
  const protocol::Forward& forward_of(const Link& link) const;

  void join_team(protocol::Membership membership);
  void go_on_loading();
  void compile();
  void give_up(const Error& why, std::optional<ShardId> unreachable = {});

  /// Null unless the stream has a state of its own here.
  std::shared_ptr<Affinity> state_of(StreamId stream);
  void bind_inputs(Call& call, protocol::Feed& feed);
  /// Runs as many of the calls that have all their inputs as the client lets it.
  void start_ready_calls();
  void run(CallId id, Call& call);
  /// A call that was skipped has an empty `yield`.
  void finish(CallId id, Yield yield);
  /// The list of `values` is null if the call has none to give.
  void forward(std::size_t number, CallId id, HoldingId holding,
               std::vector<protocol::Slot>* values);
  /// If it is past a limit, the client gets that error in its place.
  void answer(protocol::Reply reply);

  Server& server_;
  Holdings& holdings_;
  protocol::Load load_;
  /// For each forward. Null where the later shard is here too.
  std::vector<std::shared_ptr<Link>> links_;
  std::vector<const Link*> unanswered_;
  /// Only while it collects its weights.
  std::shared_ptr<ShardLoader> loader_;
  /// Both are null until it has loaded.
  std::shared_ptr<LoadedModel> model_;
  std::shared_ptr<const Outlets> outlets_;
  /// Null unless it trains.
  std::unique_ptr<TrainingState> training_;
  bool is_broken_ = false;
  std::unordered_map<CallId, Call> calls_;
  std::deque<CallId> ready_;
  std::uint32_t running_ = 0;
  TimePoint counted_until_;
  /// Since its last reply.
  std::chrono::nanoseconds busy_{};
  std::unordered_map<StreamId, std::shared_ptr<Affinity>> streams_;
};

}  // namespace troupe::actors
