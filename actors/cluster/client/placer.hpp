#pragma once

#include <list>

#include "actors/cluster/client/replica.hpp"

namespace troupe::actors {

/// Keeps replicas of a subgraph on whichever workers are usable: one on each, or one that is split
/// over those that make it fastest.
///
/// When a split moves, the old replica serves until the new one has loaded, if there is room for
/// both.
class Placer {
 public:
  Placer(Service& service, ir::Subgraph placed);

  /// Brings the replicas into line with the workers. It is cheap if they are.
  void review();
  /// Moves a split whose timings have shown for a while that another would be faster.
  void tick();

  /// Oldest first.
  const std::list<std::shared_ptr<Replica>>& replicas() const { return replicas_; }
  bool is_loading() const { return find(Replica::Phase::loading) != nullptr; }
  bool is_moving() const { return is_making_room_ || is_loading(); }
  /// Whether one serves, or soon will.
  bool has_replica() const { return is_moving() || find(Replica::Phase::serving) != nullptr; }
  /// Why there is none.
  Error why_unserved() const;
  /// Throws unless the other workers could serve the subgraph.
  void require_can_spare(const Peer& worker) const;

  const ir::Subgraph subgraph;

 private:
  /// Workers, by their numbers.
  using Team = std::vector<std::size_t>;

  /// Workers on which the weights do not fit, and the error that says so.
  struct Misfit {
    ir::Capacities offer;
    Error error;
  };

  /// The oldest in that phase, or null.
  Replica* find(Replica::Phase phase) const;
  Team usable_workers() const;
  /// As they were surveyed, with the room that each would have if it held nothing of this subgraph.
  ir::Capacities capacities_of(const Team& workers) const;
  void review_replicated(const Team& usable);
  void review_split(const Team& usable);
  /// Effects and states cannot move, unless they are those of a team that trains.
  bool can_move() const { return !subgraph.has_effects || subgraph.team; }
  /// For how many periods of doubt it counts that this split is forecast as it is, or 0.
  double case_for(const Replica& current, const ir::Split& split,
                  const ir::Capacities& workers) const;
  void move(Replica* current, ir::Split split);
  bool fits_beside_the_rest(const Replica& replica) const;
  Error explain_misfit(const ir::Capacities& offer) const;

  Service& service_;
  const ir::Splitter splitter_;
  std::list<std::shared_ptr<Replica>> replicas_;
  /// The workers that the current split was chosen among.
  Team considered_;
  std::optional<Misfit> misfit_;
  /// Whether a replica is retiring so that the next can have its room.
  bool is_making_room_ = false;

  Pace pace_;
  /// How long timings are collected before they are looked at.
  std::chrono::nanoseconds period_;
  /// In how many periods in a row another split looked better.
  double doubts_ = 0;
  /// It grows with each move and fades, so that a load which keeps changing costs few moves.
  double restlessness_ = 0;
};

}  // namespace troupe::actors
