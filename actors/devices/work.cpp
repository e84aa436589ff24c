#include "actors/devices/work.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::actors {

void Work::precede(kernels::Queue& queue) const {
  if (marker_ && !is_done()) queue.wait_for(*marker_);
}

bool Work::try_conclude() noexcept {
  if (!std::ranges::all_of(causes_, &Work::is_done)) return false;
  try {
    if (marker_ && !marker_->is_reached()) return false;
    if (!failure_) failure_ = find_failure();
  } catch (...) {
    failure_ = current_failure();
  }
  causes_.clear();
  watches_.clear();
  held_.clear();
  return true;
}

Failure Work::find_failure() const {
  for (const WorkPtr& cause : causes_) {
    if (cause->failure_) return cause->failure_;
  }
  for (const FaultWatch& watch : watches_) {
    if (watch.fault().raised == 0) continue;
    return std::make_shared<Error>(watch.blame(watch.explain(watch.fault())));
  }
  return nullptr;
}

}  // namespace troupe::actors
