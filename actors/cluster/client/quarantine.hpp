#pragma once

#include <optional>
#include <vector>

#include "actors/scheduler/clock.hpp"
#include "troupe/error.hpp"

namespace troupe::actors {

class Copy;
class Peer;

/// Keeps a portion that crashes workers from being offered to one after another.
///
/// When a worker dies with work unfinished, the portion is on **trial**: one copy gets all of its
/// calls, until it has answered those that were lost. If a worker dies of that too, the portion is
/// **barred** from all the others.
class Quarantine {
 public:
  /// After an interruption nothing is offered for this long, so that workers which die together do
  /// not seem to have died of the trial.
  static constexpr std::chrono::milliseconds pause{100};

  /// A copy on these workers has ended with work unfinished.
  void note_interruption(const Copy& copy, std::vector<const Peer*> workers, bool was_loading);
  /// A copy has ended, for whatever reason.
  void forget(const Copy& copy);
  /// A worker has closed its connection. It counts if it has just interrupted a copy.
  void note_crash(const Peer& worker, const Error& why);
  void note_loaded() { has_loaded_ = true; }
  void note_call(const Copy& copy);
  /// `has_replays` says whether any call that was lost is still unanswered.
  void note_answer(const Copy& copy, bool has_replays);

  bool is_paused() const;
  bool is_on_trial() const { return !victims_.empty(); }
  /// Whether several workers may load it at once.
  bool is_known_to_load() const { return has_loaded_ && !is_on_trial(); }
  bool allows(const Peer& worker) const;
  /// Whether the copy may get a call.
  bool allows(const Copy& copy) const;
  /// Why it is barred, if it is.
  const std::optional<Error>& verdict() const { return verdict_; }

 private:
  std::optional<TimePoint> paused_until_;
  std::vector<const Peer*> suspected_victims_;
  /// Those that have died since it last passed a trial.
  std::vector<const Peer*> victims_;
  const Copy* trial_ = nullptr;
  bool has_loaded_ = false;
  bool has_answered_ = false;
  std::optional<Error> verdict_;
};

}  // namespace troupe::actors
