#pragma once

// How what happens on a worker reaches the client's observers.

#include <mutex>

#include "actors/cluster/transport/protocol.hpp"

namespace troupe::actors {

class Inspection;

/// Notes one request on a worker. Of a long one, it keeps only the first iterations.
class TimelineObserver final : public Observer {
 public:
  void stop(const Activity& activity) override;
  void message(std::uint64_t sender, std::uint64_t receiver) override;

  protocol::Timeline take();

 private:
  std::mutex mutex_;
  protocol::Timeline timeline_;
};

/// What one shard did for a call.
struct ShardTimeline {
  std::string worker{};
  std::chrono::nanoseconds clock_lead{};
  /// The shards that it waited for, by their numbers.
  std::vector<std::size_t> sources{};
  protocol::Timeline timeline{};
};

/// Tells the observers of a request about the shards of a call that `caller` made.
void replay(std::span<const ShardTimeline> shards, const Activity& caller,
            const Inspection& inspection);

}  // namespace troupe::actors
