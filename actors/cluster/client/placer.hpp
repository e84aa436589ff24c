#pragma once

#include <list>

#include "actors/cluster/client/replica.hpp"
#include "graph/cluster/partition.hpp"

namespace troupe::actors {

/// Keeps replicas of a subgraph on whichever workers are usable: one on each, or one over them all.
///
/// When a worker comes back, the old replica serves until a wider one has loaded, if there is room
/// for both.
class Placer {
 public:
  Placer(Service& service, ir::Subgraph placed) : subgraph(std::move(placed)), service_(service) {}

  /// Brings the replicas into line with the workers. It is cheap if they are.
  void review();

  /// Oldest first.
  const std::list<std::shared_ptr<Replica>>& replicas() const { return replicas_; }
  bool is_loading() const { return find(Replica::Phase::loading) != nullptr; }
  /// Whether one serves, or soon will.
  bool has_replica() const;
  /// Why there is none.
  Error why_unserved() const;

  const ir::Subgraph subgraph;

 private:
  /// Workers, by their numbers.
  using Team = std::vector<std::size_t>;
  using Offer = std::pair<Team, std::vector<ir::Capacity>>;

  /// The oldest in that phase, or null.
  Replica* find(Replica::Phase phase) const;
  void review_replicated(const Team& usable);
  void review_split(const Team& usable);
  /// The workers of the subgraph's pins.
  Team pinned_workers() const;
  /// Those, and then others, up to `size`.
  Team team_of(Team usable, std::size_t size) const;
  /// What the worker would have for this subgraph if it held nothing of it.
  ir::Capacity capacity_of(std::size_t worker) const;
  /// Null if the weights do not fit.
  std::shared_ptr<Replica> lay_out_on(const Team& team) const;
  ir::Seat seat_of(const ir::Node& node, std::size_t worker) const;
  bool fits_beside_the_rest(const Replica& replica) const;

  Service& service_;
  std::list<std::shared_ptr<Replica>> replicas_;
  /// What the workers had when the weights were last found not to fit.
  std::optional<Offer> misfit_;
  /// Whether a replica is retiring so that the next can have its room.
  bool is_making_room_ = false;
};

}  // namespace troupe::actors
