#pragma once

#include <optional>
#include <vector>

#include "actors/scheduler/clock.hpp"
#include "troupe/error.hpp"

namespace troupe::actors {

class Replica;
class Peer;

/// Keeps a subgraph that crashes workers from being offered to one after another.
///
/// When a worker dies with work unfinished, the subgraph is on **trial**: one replica gets all of
/// its calls, until it has answered those that were lost. If a worker dies of that too, the
/// subgraph is **barred** from all the others.
class Quarantine {
 public:
  /// After an interruption nothing is offered for this long, so that workers which die together do
  /// not seem to have died of the trial.
  static constexpr std::chrono::milliseconds pause{100};

  /// A replica on these workers has ended with work unfinished.
  void note_interruption(const Replica& replica, std::vector<const Peer*> workers,
                         bool was_loading);
  /// A replica has ended, for whatever reason.
  void forget(const Replica& replica);
  /// A worker has closed its connection. It counts if it has just interrupted a replica.
  void note_crash(const Peer& worker, const Error& why);
  void note_loaded() { has_loaded_ = true; }
  void note_call(const Replica& replica);
  /// `has_replays` says whether any call that was lost is still unanswered.
  void note_answer(const Replica& replica, bool has_replays);

  bool is_paused() const;
  bool is_on_trial() const { return !victims_.empty(); }
  /// Whether several workers may load it at once.
  bool is_known_to_load() const { return has_loaded_ && !is_on_trial(); }
  bool allows(const Peer& worker) const;
  /// Whether the replica may get a call.
  bool allows(const Replica& replica) const;
  /// Why it is barred, if it is.
  const std::optional<Error>& verdict() const { return verdict_; }

 private:
  std::optional<TimePoint> paused_until_;
  std::vector<const Peer*> suspected_victims_;
  /// Those that have died since it last passed a trial.
  std::vector<const Peer*> victims_;
  const Replica* trial_ = nullptr;
  bool has_loaded_ = false;
  bool has_answered_ = false;
  std::optional<Error> verdict_;
};

}  // namespace troupe::actors
