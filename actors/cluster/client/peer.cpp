#include "actors/cluster/client/peer.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/replica.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void Peer::dial() { link_ = cluster_.network.dial(address, weak_from_this()); }

void Peer::tick() {
  if (!link_ && --ticks_until_dialling_ <= 0) dial();
  if (shunned_ticks_ > 0) --shunned_ticks_;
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

void Peer::receive(Link& /*link*/, protocol::Message& message,
                   const std::optional<Error>& shortage) {
  const auto handle = [&]<class Kind>(Kind& content) {
    if constexpr (std::is_same_v<Kind, protocol::Status>) {
      take_status(content);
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
  status_ = status;
  cluster_.review();
}

void Peer::closed(Link& link, const Error& why) {
  const bool has_crashed = !link.fell_silent();
  const std::optional<protocol::Status> last = std::exchange(status_, std::nullopt);
  link_.reset();
  ticks_until_dialling_ = last ? 1 : 2;
  forgive();
  trouble_ = blamed_for(why);
  was_lost_ |= last.has_value();
  while (!shards.empty()) shards.begin()->second->interrupt(trouble_);
  if (has_crashed) cluster_.note_crash(*this);
  cluster_.note_fault(trouble_, last && !last->is_draining);
  cluster_.review();
}

}  // namespace troupe::actors
