#include "actors/cluster/client/placer.hpp"

#include <algorithm>
#include <cmath>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/service.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

using Phase = Replica::Phase;

constexpr std::chrono::seconds shortest_period{2};
/// So many periods of doubt make a split move.
constexpr double conclusive = 3;

Error having_moved() { return {ErrorCode::no_worker, "the model has moved to other workers"}; }

std::size_t workers_in(std::span<const ir::Shard> shards) {
  std::unordered_set<std::size_t> workers;
  for (const ir::Shard& shard : shards) workers.insert(shard.seat.worker);
  return workers.size();
}

}  // namespace

Placer::Placer(Service& service, ir::Subgraph placed)
    : subgraph(std::move(placed)),
      service_(service),
      splitter_(subgraph, service.cluster.options, service.cluster.pinned_workers, service.number),
      period_(shortest_period) {}

Replica* Placer::find(Phase phase) const {
  const auto found = std::ranges::find(replicas_, phase, &Replica::phase);
  return found != replicas_.end() ? found->get() : nullptr;
}

Placer::Team Placer::usable_workers() const {
  Team usable;
  for (const auto& peer : service_.cluster.peers) {
    if (peer->is_usable() && service_.quarantine.allows(*peer)) usable.push_back(peer->number);
  }
  return usable;
}

ir::Capacities Placer::capacities_of(const Team& workers) const {
  ir::Capacities capacities;
  for (const std::size_t worker : workers) {
    std::size_t of_others = service_.cluster.weight_bytes_on(worker);
    for (const auto& replica : replicas_) of_others -= replica->weight_bytes_on(worker);
    ir::Capacity& capacity = capacities[worker] = service_.cluster.survey.capacity_of(worker);
    capacity.room -= std::min(capacity.room, of_others);
  }
  return capacities;
}

void Placer::review() {
  const Team usable = usable_workers();
  for (const auto& replica : replicas_) replica->review();
  if (!service_.quarantine.is_paused()) {
    subgraph.is_replicated ? review_replicated(usable) : review_split(usable);
  }
  replicas_.remove_if([](const auto& replica) { return replica->phase() == Phase::ended; });
}

void Placer::review_replicated(const Team& usable) {
  std::vector<bool> has_one(service_.cluster.peers.size());
  for (const auto& replica : replicas_) {
    if (replica->phase() != Phase::ended) has_one[replica->team().front()] = true;
  }
  for (const std::size_t worker : usable) {
    if (has_one[worker]) continue;
    if (is_loading() && !service_.quarantine.is_known_to_load()) return;
    const std::vector<ir::Seat> seats(subgraph.graph->nodes.size(),
                                      {worker, service_.cluster.options.device});
    replicas_.emplace_back(std::make_shared<Replica>(service_, lay_out(subgraph, seats)))->load();
  }
}

void Placer::review_split(const Team& usable) {
  std::erase_if(considered_,
                [&](std::size_t worker) { return !std::ranges::binary_search(usable, worker); });
  if (is_loading() || (is_making_room_ && find(Phase::retiring) != nullptr)) return;
  is_making_room_ = false;
  Replica* current = find(Phase::serving);
  if (current != nullptr && current != replicas_.back().get() &&
      replicas_.back()->phase() == Phase::serving) {
    std::exchange(current, replicas_.back().get())->retire(having_moved());
  }
  if (current != nullptr && (considered_ == usable || !can_move())) return;
  if (usable.empty() || !std::ranges::includes(usable, splitter_.pinned())) return;

  const ir::Capacities offer = pace_.corrected(capacities_of(usable));
  if (misfit_ && misfit_->offer == offer) return;
  std::optional<ir::Split> split = splitter_.choose(offer, pace_.demand());
  misfit_.reset();
  if (!split) {
    misfit_.emplace(Misfit{offer, explain_misfit(offer)});
    return;
  }
  considered_ = usable;
  if (current == nullptr || case_for(*current, *split, offer) > 0) move(current, *std::move(split));
}

void Placer::tick() {
  for (const auto& replica : replicas_) replica->tick();
  Replica* const current = find(Phase::serving);
  if (current == nullptr || replicas_.size() > 1 || subgraph.is_replicated ||
      subgraph.has_effects || subgraph.team || !service_.cluster.options.rebalance) {
    return;
  }
  constexpr double fewest_calls = 4;
  const TimePoint now = TimePoint::clock::now();
  const std::chrono::duration<double> elapsed = now - current->timings.since;
  if (elapsed < period_ || current->timings.ended < fewest_calls) return;
  const Timings timings = std::exchange(current->timings, Timings(current->layout.size()));
  restlessness_ *= 0.97;

  // A model that is mostly idle has little to gain, and its caches are cold.
  const Team usable = usable_workers();
  if (timings.seconds < elapsed.count() / 4 || !std::ranges::includes(usable, current->team())) {
    doubts_ = 0;
    return;
  }
  const ir::Capacities surveyed = capacities_of(usable);
  pace_.learn(timings, current->layout, surveyed);
  const ir::Capacities offer = pace_.corrected(surveyed);
  std::optional<ir::Split> split = splitter_.choose(offer, pace_.demand());
  // With many workers that takes long, and the network's thread has other work.
  period_ =
      std::max<std::chrono::nanoseconds>(shortest_period, 100 * (TimePoint::clock::now() - now));

  const double doubt = split ? case_for(*current, *split, offer) : 0;
  doubts_ = doubt > 0 ? doubts_ + doubt : 0;
  if (!split || doubts_ < conclusive + std::floor(restlessness_ * restlessness_)) return;
  doubts_ = 0;
  ++restlessness_;
  move(current, *std::move(split));
}

double Placer::case_for(const Replica& current, const ir::Split& split,
                        const ir::Capacities& workers) const {
  const ir::Demand& demand = pace_.demand();
  const bool takes_all = splitter_.takes_all(demand);
  const std::size_t before = current.team().size();
  const std::size_t after = workers_in(split.shards);
  if (takes_all && after > before) return conclusive;
  const auto is_offered = [&](std::size_t worker) { return workers.contains(worker); };
  if (subgraph.team || !std::ranges::all_of(current.team(), is_offered)) return 0;
  const double calls = takes_all || !demand.calls ? INFINITY : *demand.calls;
  const double gain = forecast(current.layout, workers, demand.size).seconds_per_call(calls) /
                      split.forecast.seconds_per_call(calls);
  // A queue for idle workers is no accident, whereas the workers' timings vary by a few percent.
  if (after > before && gain > 1.2) return conclusive;
  return gain > (after < before ? 1.05 : 1.08) ? 1 : 0;
}

void Placer::move(Replica* current, ir::Split split) {
  auto next = std::make_shared<Replica>(service_, std::move(split.shards));
  if (current != nullptr && !fits_beside_the_rest(*next)) current->retire(having_moved());
  is_making_room_ = !fits_beside_the_rest(*next) && find(Phase::retiring) != nullptr;
  if (!is_making_room_) replicas_.emplace_back(std::move(next))->load();
}

bool Placer::fits_beside_the_rest(const Replica& replica) const {
  const Cluster& cluster = service_.cluster;
  return std::ranges::all_of(replica.team(), [&](std::size_t worker) {
    return replica.weight_bytes_on(worker) + cluster.weight_bytes_on(worker) <=
           cluster.peers[worker]->status().room;
  });
}

Error Placer::explain_misfit(const ir::Capacities& offer) const {
  std::map<std::size_t, std::size_t> shares;
  if (const std::optional<ir::Split> closest = splitter_.closest_fit(offer)) {
    for (const ir::Shard& shard : closest->shards)
      shares[shard.seat.worker] += ir::weight_bytes(shard.excerpt.nodes);
  }
  std::string reasons;
  for (const auto& [worker, capacity] : offer) {
    reasons += fmt::format("\n  worker {}: it has room for {} bytes",
                           service_.cluster.peers[worker]->address, capacity.room);
    if (shares[worker] > capacity.room)
      reasons += fmt::format(", and lacks {} for its share", shares[worker] - capacity.room);
  }
  return {ErrorCode::out_of_memory,
          fmt::format("{} bytes of weights cannot be shared out so that they fit{}",
                      ir::weight_bytes(ir::Excerpt::whole(*subgraph.graph).nodes), reasons)};
}

void Placer::require_can_spare(const Peer& worker) const {
  require(!std::ranges::binary_search(splitter_.pinned(), worker.number), "a node is pinned to {}",
          worker.address);
  Team others = usable_workers();
  if (std::erase(others, worker.number) == 0) return;
  if (others.empty())
    fail(ErrorCode::no_worker, "no other worker than {} can be used now", worker.address);
  const auto would_end = [&](const auto& replica) {
    return replica->phase() != Phase::serving ||
           std::ranges::count(replica->team(), worker.number) > 0;
  };
  for (const auto& replica : replicas_) {
    require(
        std::ranges::count(replica->team(), worker.number) == 0 || replica->home.use_count() == 1,
        "{} holds the state of the model's custom operators", worker.address);
  }
  if (!std::ranges::all_of(replicas_, would_end)) return;
  if (const ir::Capacities offer = capacities_of(others); !splitter_.choose(offer, pace_.demand()))
    throw explain_misfit(offer);
}

Error Placer::why_unserved() const {
  const auto& peers = service_.cluster.peers;
  for (const std::size_t worker : splitter_.pinned()) {
    if (peers[worker]->is_usable() || peers[worker]->trouble().code() == ErrorCode::io) continue;
    return {ErrorCode::no_worker,
            fmt::format("a node is pinned to {}", peers[worker]->trouble().what())};
  }
  std::string reasons;
  for (const auto& peer : peers) {
    if (peer->is_usable() || peer->membership != Peer::Membership::member) continue;
    // The model's own files are at fault, and not the worker that was waiting for its weights.
    if (peer->trouble().code() == ErrorCode::io) return peer->trouble();
    reasons += fmt::format("\n  {}", peer->trouble().what());
  }
  if (!misfit_ || std::ranges::none_of(peers, &Peer::is_usable))
    return {ErrorCode::no_worker, "no worker is left" + reasons};
  return {ErrorCode::out_of_memory, misfit_->error.what() + reasons};
}

}  // namespace troupe::actors
