#include "actors/cluster/client/pace.hpp"

#include <algorithm>
#include <ranges>

namespace troupe::actors {

void Timings::note_start(std::size_t calls_at_once) {
  ++started;
  company += static_cast<double>(calls_at_once);
}

void Timings::note_reply(std::size_t shard, const protocol::Reply& reply) {
  busy_seconds[shard] += static_cast<double>(reply.busy_nanoseconds) / 1e9;
  received_bytes += static_cast<double>(reply.received_bytes);
}

void Timings::note_end(double seconds_taken) {
  ++ended;
  seconds += seconds_taken;
}

double Pace::slowness_of(std::size_t worker) const {
  const auto found = slowness_.find(worker);
  return found != slowness_.end() ? found->second : 1;
}

void Pace::learn(const Timings& timings, std::span<const ir::Shard> layout,
                 const ir::Capacities& surveyed) {
  // The first timings replace the guesses, and later ones count by half.
  const double weight = demand_.calls ? 0.5 : 1;
  const auto blend = [&](double& old, double fresh) { old += weight * (fresh - old); };

  struct Work {
    double expected = 0;
    double taken = 0;
  };
  std::map<std::size_t, Work> work;
  double expected_bytes = 0;
  for (std::size_t number = 0; const ir::Shard& shard : layout) {
    Work& own = work[shard.seat.worker];
    own.expected += shard.seconds / surveyed.at(shard.seat.worker).speed;
    own.taken += timings.busy_seconds[number++] / timings.ended;
    expected_bytes += shard.argument_bytes + shard.received_bytes;
  }
  // A worker with next to nothing to do shows only the cost of starting a request.
  const double most = std::ranges::max(std::views::values(work), {}, &Work::expected).expected;
  std::erase_if(work, [&](const auto& each) {
    return each.second.expected <= most / 20 || each.second.taken <= 0;
  });

  // Only differences between workers can be told from a change in the requests.
  double scale = std::numeric_limits<double>::infinity();
  for (const auto& [worker, own] : work)
    scale =
        std::min(scale, own.taken / own.expected / (work.size() == 1 ? slowness_of(worker) : 1));
  if (!work.empty()) blend(scale_, scale);
  // One that is left out for being slow gets another chance after a few minutes.
  for (auto& [worker, slowness] : slowness_) {
    if (!work.contains(worker)) slowness = 1 + 0.98 * (slowness - 1);
  }
  for (const auto& [worker, own] : work)
    blend(slowness_.try_emplace(worker, 1).first->second, own.taken / own.expected / scale);

  constexpr double least_telling_bytes = 1024;
  if (expected_bytes >= least_telling_bytes)
    blend(demand_.size, std::max(timings.received_bytes / timings.ended / expected_bytes, 1e-3));
  demand_.calls = std::max(timings.company / std::max(timings.started, 1.0), 1.0);
}

ir::Capacities Pace::corrected(ir::Capacities surveyed) const {
  for (auto& [worker, capacity] : surveyed) capacity.speed /= scale_ * slowness_of(worker);
  return surveyed;
}

}  // namespace troupe::actors
