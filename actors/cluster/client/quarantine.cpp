#include "actors/cluster/client/quarantine.hpp"

#include <algorithm>

#include "actors/cluster/client/peer.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

constexpr std::size_t most_victims = 2;

}  // namespace

bool Quarantine::is_paused() const {
  return paused_until_ && TimePoint::clock::now() < *paused_until_;
}

void Quarantine::note_interruption(const Replica& replica, std::vector<const Peer*> workers,
                                   bool was_loading) {
  if (!is_on_trial() || (!is_paused() && (was_loading || &replica == trial_))) {
    suspected_victims_ = std::move(workers);
  } else if (!is_paused()) {
    suspected_victims_.clear();
  }
  paused_until_ = TimePoint::clock::now() + pause;
}

void Quarantine::forget(const Replica& replica) {
  if (&replica == trial_) trial_ = nullptr;
}

void Quarantine::note_crash(const Peer& worker, const Error& why) {
  if (!is_paused() || std::ranges::count(suspected_victims_, &worker) == 0) return;
  suspected_victims_.clear();
  victims_.push_back(&worker);
  if (victims_.size() < most_victims) return;
  verdict_.emplace(ErrorCode::worker_lost,
                   fmt::format("{}; the model seems to crash its workers, since {} were lost with "
                               "it in turn, so it is offered to no other until it is loaded again",
                               why.what(), comma_separated(victims_, [](const Peer* victim) {
                                 return victim->address;
                               })));
}

void Quarantine::note_call(const Replica& replica) {
  if (is_on_trial() && trial_ == nullptr) trial_ = &replica;
}

void Quarantine::note_answer(const Replica& replica, bool has_replays) {
  has_answered_ = true;
  if (&replica != trial_ || has_replays) return;
  trial_ = nullptr;
  victims_.clear();
  verdict_.reset();
}

bool Quarantine::allows(const Peer& worker) const {
  // Workers that are restarted one after another look the same. So a subgraph that has worked
  // before gets one more trial, on those very workers.
  return !verdict_ || (has_answered_ && victims_.size() == most_victims &&
                       std::ranges::count(victims_, &worker) > 0);
}

bool Quarantine::allows(const Replica& replica) const {
  return trial_ == nullptr || &replica == trial_;
}

}  // namespace troupe::actors
