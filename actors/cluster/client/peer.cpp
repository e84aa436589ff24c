#include "actors/cluster/client/peer.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/replica.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void Peer::dial() { link_ = cluster_.network.dial(address, weak_from_this()); }

void Peer::tick() {
  if (!link_ && membership != Membership::leaving && --ticks_until_dialling_ <= 0) dial();
  if (shunned_ticks_ > 0) --shunned_ticks_;
  send_releases();
  if (link_ && is_leaving()) hang_up_if_done();
}

void Peer::hang_up_if_done() {
  // Running loops and streams take their tensors with them. Those of idle ones are restored later.
  const bool is_moving =
      !shards.empty() || cluster_.is_moving() || cluster_.residents.waiting() > 0;
  leaving_ticks_ = is_moving ? 0 : leaving_ticks_ + 1;
  if (!shards.empty()) return;
  if (holdings_ > 0 ? leaving_ticks_ > Network::ticks_of_patience
                    : membership == Membership::leaving) {
    closed(*std::shared_ptr(link_), {ErrorCode::no_worker, "it is shutting down"});
  }
}

void Peer::join() {
  membership = Membership::joining;
  was_lost_ = false;
  leaving_ticks_ = 0;
  if (!link_) dial();
}

void Peer::leave() {
  membership = Membership::leaving;
  trouble_ = blamed_for({ErrorCode::no_worker, "it has been removed from the model"});
}

void Peer::release(HoldingId holding) {
  released_.push_back(holding);
  --holdings_;
}

Error Peer::blamed_for(const Error& cause) const {
  return {cause.code(), fmt::format("worker {}: {}", address, cause.what())};
}

void Peer::shun(const Error& why) {
  constexpr int longest_shunning = 120;
  trouble_ = why;
  shunned_ticks_ = std::exchange(next_shunning_, std::min(2 * next_shunning_, longest_shunning));
}

void Peer::forgive() {
  shunned_ticks_ = 0;
  next_shunning_ = first_shunning;
}

void Peer::send(const protocol::Message& message) {
  if (link_) link_->send(message);
}

void Peer::send_releases() {
  if (!released_.empty()) send(protocol::Release{std::exchange(released_, {})});
}

void Peer::feed(protocol::Feed feed) {
  // A message's tensors get their memory before it is read, and may need what is released.
  constexpr std::size_t few_bytes = 16 << 10;
  if (protocol::bytes_in(feed.values) > few_bytes) send_releases();
  feed.released = released_;
  send(std::move(feed));
  released_.clear();
}

void Peer::receive(Link& /*link*/, protocol::Message& message,
                   const std::optional<Error>& shortage) {
  const auto handle = [&]<class Kind>(Kind& content) {
    if constexpr (std::is_same_v<Kind, protocol::Status>) {
      take_status(content);
    } else if constexpr (std::is_same_v<Kind, protocol::Contents>) {
      if (shortage) content.error = shortage;
      cluster_.residents.take(number, content);
    } else if constexpr (requires { cluster_.survey.take(number, content); }) {
      cluster_.survey.take(number, content);
    } else if constexpr (requires(Replica& replica) { replica.take(content); }) {
      if constexpr (std::is_same_v<Kind, protocol::Reply>) {
        if (shortage)
          content.error.emplace(shortage->code(),
                                fmt::format("its answer does not fit here: {}", shortage->what()));
      }
      // What concerns a shard that has been unloaded is stale.
      if (const auto found = shards.find(content.shard); found != shards.end()) {
        found->second->shared_from_this()->take(content);
      }
    } else {
      fail(ErrorCode::invalid_argument, "it sent what only a worker may get");
    }
  };
  std::visit(handle, message);
}

void Peer::take_status(const protocol::Status& status) {
  require(status.threads > 0, "it has no threads");
  if (status.is_draining) trouble_ = blamed_for({ErrorCode::no_worker, "it is shutting down"});
  if (std::exchange(was_lost_, false))
    cluster_.network.warn_later(fmt::format("worker {} is back", address));
  if (!std::exchange(status_, status)) cluster_.survey.note_arrival(number);
  cluster_.review();
}

void Peer::closed(Link& link, const Error& why) {
  const bool has_crashed = !link.fell_silent();
  const std::optional<protocol::Status> last = std::exchange(status_, std::nullopt);
  link_.reset();
  ticks_until_dialling_ = last ? 1 : 2;
  forgive();
  trouble_ = blamed_for(why);
  ++session_;
  holdings_ = 0;
  released_.clear();
  const bool is_member = membership == Membership::member;
  was_lost_ |= last && is_member;
  while (!shards.empty()) shards.begin()->second->interrupt(trouble_);
  cluster_.survey.note_loss(number);
  if (has_crashed) cluster_.note_crash(*this);
  cluster_.note_fault(trouble_, last && !last->is_draining && is_member);
  cluster_.residents.note_loss(number);
  cluster_.review();
}

}  // namespace troupe::actors
