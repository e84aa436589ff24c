#include "graph/cluster/split.hpp"

#include <cmath>
#include <numeric>

#include "graph/cluster/partition.hpp"

namespace troupe::ir {
namespace {

LinkSpeed link_between(const Capacities& workers, std::size_t from, std::size_t to) {
  const Capacity& sender = workers.at(from);
  return sender.next == to ? sender.onward : slower_of(sender.best, workers.at(to).best);
}

/// The index of the best of some splits, which come in the order of their sizes.
std::size_t best_of(const std::vector<Split>& splits, const Demand& demand) {
  // Nothing says yet that requests will overlap, so a lone one must lose next to nothing.
  constexpr double most_slowing = 1.04;
  constexpr double least_gain = 1.05;
  double least_latency = splits.front().forecast.latency;
  for (const Split& each : splits) least_latency = std::min(least_latency, each.forecast.latency);
  const auto seconds = [&](const Forecast& forecast) {
    if (demand.calls) return forecast.seconds_per_call(*demand.calls);
    return forecast.latency > most_slowing * least_latency ? INFINITY : forecast.interval;
  };
  std::size_t best = 0;
  for (std::size_t index = 1; index < splits.size(); ++index) {
    if (least_gain * seconds(splits[index].forecast) < seconds(splits[best].forecast)) best = index;
  }
  return best;
}

}  // namespace

double seconds_for(const Shard& shard, double speed, double size) {
  double seconds = shard.seconds / speed +
                   seconds_to_handle(size * (shard.argument_bytes + shard.received_bytes)) +
                   seconds_to_handle(size * shard.result_bytes);
  for (const auto& [receiver, bytes] : shard.sent_bytes) seconds += seconds_to_handle(size * bytes);
  return seconds;
}

Forecast forecast(std::span<const Shard> shards, const Capacities& workers, double size) {
  std::map<std::size_t, double> computing;
  std::map<std::size_t, double> sending;
  double arguments = 0;
  double results = 0;
  // When each shard has all of its inputs.
  std::vector<double> starts(shards.size());
  Forecast total;
  for (std::size_t number = 0; number < shards.size(); ++number) {
    const Shard& shard = shards[number];
    const std::size_t worker = shard.seat.worker;
    const Capacity& capacity = workers.at(worker);
    const LinkSpeed& client = capacity.from_client;
    const double own = seconds_for(shard, capacity.speed, size);
    arguments += size * shard.argument_bytes / client.bytes_per_second;
    results += size * shard.result_bytes / client.bytes_per_second;
    const double end = std::max(starts[number], arguments + client.delay) + own;
    for (const auto& [receiver, bytes] : shard.sent_bytes) {
      const LinkSpeed link = link_between(workers, worker, shards[receiver].seat.worker);
      const double arrival = end + link.seconds_for(size * bytes);
      sending[worker] += size * bytes / link.bytes_per_second;
      starts[receiver] = std::max(starts[receiver], arrival);
      total.latency = std::max(total.latency, arrival + client.delay);
    }
    total.latency = std::max(total.latency, end + client.seconds_for(size * shard.result_bytes));
    total.interval =
        std::max({total.interval, computing[worker] += own, sending[worker], arguments, results});
  }
  return total;
}

Splitter::Splitter(const Subgraph& subgraph, const CompileOptions& options,
                   std::span<const std::size_t> pinned_workers, std::size_t turn)
    : subgraph_(subgraph),
      options_(options),
      pinned_workers_(pinned_workers),
      turn_(turn),
      weight_bytes_(weight_bytes(Excerpt::whole(*subgraph.graph).nodes)) {
  for (const Node& node : subgraph.graph->nodes) {
    if (const auto pin = node.op.pin()) pinned_.push_back(pinned_workers[*pin]);
  }
  std::ranges::sort(pinned_);
  pinned_.erase(std::ranges::unique(pinned_).begin(), pinned_.end());
}

bool Splitter::takes_all(const Demand& demand) const {
  return subgraph_.takes_all || (subgraph_.is_guessed && !demand.calls);
}

std::optional<Split> Splitter::choose(const Capacities& workers, const Demand& demand) const {
  const std::size_t least = std::max<std::size_t>(pinned_.size(), 1);
  const std::size_t widest = std::clamp(
      static_cast<std::size_t>(std::ceil(subgraph_.share * static_cast<double>(workers.size()))),
      least, workers.size());
  std::vector<Split> splits;
  const auto try_size = [&](std::size_t size) {
    const Team fastest = team_of(workers, size, false);
    std::optional<Split> split = split_over(fastest, workers, demand.size);
    if (const Team roomiest = team_of(workers, size, true); !split && roomiest != fastest)
      split = split_over(roomiest, workers, demand.size);
    if (split) splits.push_back(*std::move(split));
  };
  // Each try takes as long as its team is large, so the sizes grow by a third.
  for (std::size_t size = least; size < widest && !takes_all(demand); size += (size + 2) / 3)
    try_size(size);
  try_size(widest);
  const bool can_be_cut = !subgraph_.has_effects && !subgraph_.is_replicated;
  if (splits.empty() && can_be_cut && widest < workers.size()) try_size(workers.size());
  if (splits.empty()) return std::nullopt;
  return std::move(splits[best_of(splits, demand)]);
}

std::optional<Split> Splitter::closest_fit(Capacities workers) const {
  const Team team = team_of(workers, subgraph_.has_effects ? 1 : workers.size(), true);
  const auto with_more = [&, own = workers](std::size_t bytes) {
    for (const auto& [worker, capacity] : own) workers.at(worker).room = capacity.room + bytes;
    return split_over(team, workers, 1);
  };
  std::size_t enough = weight_bytes_;
  for (std::size_t step = enough / 2; step > weight_bytes_ / 1024; step /= 2) {
    if (with_more(enough - step)) enough -= step;
  }
  return with_more(enough);
}

Splitter::Team Splitter::team_of(const Capacities& workers, std::size_t size, bool by_room) const {
  Team order;
  for (const auto& [worker, capacity] : workers) order.push_back(worker);

  const auto mean = [](const std::vector<double>& values, std::size_t count) {
    return std::reduce(values.begin(), values.end()) / static_cast<double>(std::max(count, 1UL));
  };
  const double seconds = mean(subgraph_.seconds, size);
  const double bytes = mean(subgraph_.bytes, subgraph_.seconds.size());
  const auto time_on = [&](std::size_t worker) {
    const Capacity& capacity = workers.at(worker);
    return seconds / capacity.speed + capacity.best.seconds_for(bytes);
  };
  const double best = time_on(std::ranges::min(order, {}, time_on));
  // Workers within a millisecond or a quarter of each other count as equal.
  const auto rank = [&](std::size_t worker) {
    return by_room ? -static_cast<double>(workers.at(worker).room)
                   : std::floor((time_on(worker) - best) / std::max(best / 4, 1e-3));
  };
  const std::size_t first = order[turn_ % order.size()];
  std::ranges::sort(order, {}, [&](std::size_t worker) {
    return std::tuple(rank(worker), worker < first, worker);
  });

  Team team = pinned_;
  for (const std::size_t worker : order) {
    if (team.size() < size && std::ranges::count(team, worker) == 0) team.push_back(worker);
  }
  std::ranges::sort(team);
  return team;
}

std::optional<Split> Splitter::split_over(const Team& team, const Capacities& workers,
                                          double size) const {
  if (subgraph_.team) {
    std::vector<Seat> seats;
    for (const std::size_t worker : team) seats.push_back({worker, options_.device});
    return Split{lay_out_team(subgraph_, *subgraph_.team, seats), {}};
  }
  std::vector<Capacity> capacities;
  for (std::size_t member = 0; member < team.size(); ++member) {
    Capacity& capacity = capacities.emplace_back(workers.at(team[member]));
    capacity.onward = link_between(workers, team[member], team[(member + 1) % team.size()]);
    capacity.onward.bytes_per_second /= size;
  }
  std::vector<std::size_t> pinned_members;
  for (const std::size_t worker : pinned_workers_)
    pinned_members.push_back(std::ranges::find(team, worker) - team.begin());
  const auto members = partition(subgraph_, capacities, pinned_members);
  if (!members) return std::nullopt;

  const std::list<Node>& nodes = subgraph_.graph->nodes;
  std::vector<Seat> seats;
  // What has effects is all in the seat of its first node, which has any pin that they have.
  for (const Node& node : nodes) {
    seats.push_back(
        seat_of(subgraph_.has_effects ? nodes.front() : node, team[(*members)[seats.size()]]));
  }
  Split split{lay_out(subgraph_, seats), {}};
  split.forecast = forecast(split.shards, workers, size);
  return split;
}

Seat Splitter::seat_of(const Node& node, std::size_t worker) const {
  const std::optional<std::size_t> pin = node.op.pin();
  return {worker, pin ? options_.pins[*pin].device.value_or(options_.device) : options_.device};
}

}  // namespace troupe::ir
