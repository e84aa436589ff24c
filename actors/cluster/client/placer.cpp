#include "actors/cluster/client/placer.hpp"

#include <algorithm>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/service.hpp"
#include "graph/cluster/costs.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

using Phase = Replica::Phase;

Replica* Placer::find(Phase phase) const {
  const auto found = std::ranges::find(replicas_, phase, &Replica::phase);
  return found != replicas_.end() ? found->get() : nullptr;
}

bool Placer::has_replica() const {
  return is_making_room_ || is_loading() || find(Phase::serving) != nullptr;
}

void Placer::review() {
  const auto& peers = service_.cluster.peers;
  Team usable;
  for (std::size_t worker = 0; worker < peers.size(); ++worker) {
    if (peers[worker]->is_usable() && service_.quarantine.allows(*peers[worker]))
      usable.push_back(worker);
  }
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
    replicas_
        .emplace_back(std::make_shared<Replica>(service_, lay_out(subgraph, seats), Team{worker}))
        ->load();
  }
}

void Placer::review_split(const Team& usable) {
  if (is_loading() || (is_making_room_ && find(Phase::retiring) != nullptr)) return;
  is_making_room_ = false;
  const Error moved(ErrorCode::no_worker, "the model has moved to other workers");
  Replica* current = find(Phase::serving);
  if (current != nullptr && current != replicas_.back().get() &&
      replicas_.back()->phase() == Phase::serving) {
    std::exchange(current, replicas_.back().get())->retire(moved);
  }
  const std::size_t width = std::min(subgraph.width, usable.size());
  if (width == 0 || (current != nullptr && current->team().size() >= width)) return;
  if (!std::ranges::includes(usable, pinned_workers())) return;

  Offer offer{usable, {}};
  for (const std::size_t worker : usable) offer.second.push_back(capacity_of(worker));
  if (misfit_ == offer) return;
  std::shared_ptr<Replica> next = lay_out_on(team_of(usable, width));
  if (!next && !subgraph.has_effects && width < usable.size()) next = lay_out_on(usable);
  misfit_ = next ? std::nullopt : std::optional(offer);
  if (!next) return;

  if (current != nullptr && !fits_beside_the_rest(*next)) current->retire(moved);
  is_making_room_ = !fits_beside_the_rest(*next) && find(Phase::retiring) != nullptr;
  if (!is_making_room_) replicas_.emplace_back(std::move(next))->load();
}

Placer::Team Placer::pinned_workers() const {
  Team team;
  for (const ir::Node& node : subgraph.graph->nodes) {
    if (const auto pin = node.op.pin()) team.push_back(service_.cluster.pinned_workers[*pin]);
  }
  std::ranges::sort(team);
  team.erase(std::ranges::unique(team).begin(), team.end());
  return team;
}

Placer::Team Placer::team_of(Team usable, std::size_t size) const {
  // Narrow subgraphs start at different workers, and prefer those that could hold them whole.
  std::ranges::rotate(
      usable, usable.begin() + static_cast<std::ptrdiff_t>(service_.number % usable.size()));
  const std::size_t bytes = ir::weight_bytes(ir::Excerpt::whole(*subgraph.graph).nodes);
  std::ranges::stable_partition(
      usable, [&](std::size_t worker) { return capacity_of(worker).room >= bytes; });
  Team team = pinned_workers();
  for (const std::size_t worker : usable) {
    if (team.size() < size && std::ranges::count(team, worker) == 0) team.push_back(worker);
  }
  std::ranges::sort(team);
  return team;
}

ir::Capacity Placer::capacity_of(std::size_t worker) const {
  const protocol::Status status = service_.cluster.peers[worker]->status();
  std::size_t of_others = service_.cluster.weight_bytes_on(worker);
  for (const auto& replica : replicas_) of_others -= replica->weight_bytes_on(worker);
  return {static_cast<double>(status.threads), status.room - std::min(status.room, of_others)};
}

std::shared_ptr<Replica> Placer::lay_out_on(const Team& team) const {
  if (subgraph.team) {
    std::vector<ir::Seat> seats;
    for (const std::size_t worker : team)
      seats.push_back({worker, service_.cluster.options.device});
    return std::make_shared<Replica>(service_, lay_out_team(subgraph, *subgraph.team, seats), team);
  }
  std::vector<ir::Capacity> capacities;
  for (const std::size_t worker : team) capacities.push_back(capacity_of(worker));
  std::vector<std::size_t> pinned_members;
  for (const std::size_t worker : service_.cluster.pinned_workers) {
    pinned_members.push_back(std::ranges::find(team, worker) - team.begin());
  }
  const auto members = partition(subgraph, capacities, pinned_members);
  if (!members) return nullptr;

  const std::list<ir::Node>& nodes = subgraph.graph->nodes;
  std::vector<ir::Seat> seats;
  // What has effects is all in the seat of its first node, which has any pin that they have.
  for (const ir::Node& node : nodes) {
    seats.push_back(
        seat_of(subgraph.has_effects ? nodes.front() : node, team[(*members)[seats.size()]]));
  }
  return std::make_shared<Replica>(service_, lay_out(subgraph, seats), team);
}

ir::Seat Placer::seat_of(const ir::Node& node, std::size_t worker) const {
  const CompileOptions& options = service_.cluster.options;
  const std::optional<std::size_t> pin = node.op.pin();
  return {worker, pin ? options.pins[*pin].device.value_or(options.device) : options.device};
}

bool Placer::fits_beside_the_rest(const Replica& replica) const {
  const Cluster& cluster = service_.cluster;
  return std::ranges::all_of(replica.team(), [&](std::size_t worker) {
    return replica.weight_bytes_on(worker) + cluster.weight_bytes_on(worker) <=
           cluster.peers[worker]->status().room;
  });
}

Error Placer::why_unserved() const {
  const auto& peers = service_.cluster.peers;
  for (const std::size_t worker : pinned_workers()) {
    if (peers[worker]->is_usable() || peers[worker]->trouble().code() == ErrorCode::io) continue;
    return {ErrorCode::no_worker,
            fmt::format("a node is pinned to {}", peers[worker]->trouble().what())};
  }
  std::string reasons;
  bool has_any = false;
  for (std::size_t worker = 0; worker < peers.size(); ++worker) {
    const Peer& peer = *peers[worker];
    // The model's own files are at fault, and not the worker that was waiting for its weights.
    if (!peer.is_usable() && peer.trouble().code() == ErrorCode::io) return peer.trouble();
    has_any |= peer.is_usable();
    reasons += peer.is_usable() ? fmt::format("\n  worker {}: it has room for {} bytes",
                                              peer.address, capacity_of(worker).room)
                                : fmt::format("\n  {}", peer.trouble().what());
  }
  if (!has_any) return {ErrorCode::no_worker, "no worker is left" + reasons};
  return {ErrorCode::out_of_memory,
          fmt::format("{} bytes of weights cannot be shared out so that they fit{}",
                      ir::weight_bytes(ir::Excerpt::whole(*subgraph.graph).nodes), reasons)};
}

}  // namespace troupe::actors
