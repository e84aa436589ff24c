#pragma once

#include <deque>
#include <set>

#include "bindings/caf/request_actor.hpp"

namespace troupe::bindings {

/// The actor behind a `PipelineActor`. To requests it adds streams, each owned by one actor.
class StreamActor final : public RequestActor {
 public:
  StreamActor(caf::actor_config& config, std::shared_ptr<Lifeline> lifeline,
              std::weak_ptr<const Pipeline> pipeline, const PipelineActorOptions& options);

  void on_exit() override;

 private:
  using Clock = std::chrono::steady_clock;

  struct WaitingPush {
    messages::Push push;
    Clock::time_point arrival;
    caf::response_promise promise;
  };

  struct OwnedStream {
    PipelineStream handle;
    /// It tells the stream from an earlier one of its key, whose callbacks may still come.
    std::uint64_t number;
    caf::strong_actor_ptr owner;
    /// The actor stays for the stream's sake, even if nobody keeps its handle.
    caf::strong_actor_ptr self;
    std::deque<WaitingPush> waiting{};
    std::uint64_t pushes = 0;
    /// Whether it is to be closed once no push waits.
    bool is_closing = false;
    bool has_timer = false;
  };

  caf::message_handler handlers() override;
  void abandon(const caf::actor_addr& client) override;
  bool is_idle() const override { return RequestActor::is_idle() && streams_.empty(); }

  /// Each throws if the message is refused.
  void open(const messages::Open& open);
  void push(messages::Push& push);
  void close(const messages::Close& close);
  void cancel(const messages::Cancel& cancel);
  OwnedStream& senders_stream(const std::string& key);

  /// Pushes what waits for as long as there is room.
  void advance(OwnedStream& stream);
  /// Says whether the push has been answered.
  static bool try_push(OwnedStream& stream, WaitingPush& waiting);
  static void refuse_waiting(OwnedStream& stream, const Error& why);

  using Work = std::function<void(StreamActor&, OwnedStream&)>;
  /// An errand that does nothing if the stream has gone by then. Any thread may make one, even
  /// after `self` has been destroyed.
  static std::function<void()> errand_for(StreamActor* self, const std::string& key,
                                          std::uint64_t number, Work work);
  void deliver(OwnedStream& stream, const Delivery& delivery);
  /// Tells the owner, and forgets the stream.
  void end(OwnedStream& stream, StreamEnd reason);

  const std::weak_ptr<const Pipeline> pipeline_;
  const PipelineActorOptions options_;
  std::unordered_map<std::string, OwnedStream> streams_;
  /// The keys of each owner's streams.
  std::set<std::pair<caf::actor_addr, std::string>> keys_;
  std::uint64_t stream_count_ = 0;
};

}  // namespace troupe::bindings
