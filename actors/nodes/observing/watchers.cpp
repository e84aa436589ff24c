#include "actors/nodes/observing/watchers.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::actors {

template <class Change>
void Watchers::update(const Change& change) {
  // It may hold the last of an observer, whose destructor must not run under the lock.
  std::shared_ptr<const Snapshot> old;
  const std::scoped_lock lock(mutex_);
  const auto next = current_ ? std::make_shared<Snapshot>(*current_) : std::make_shared<Snapshot>();
  change(*next);
  old = std::exchange(current_, next->monitor || !next->observers.empty() ? next : nullptr);
  has_any_ = current_ != nullptr;
}

ObserverHandle Watchers::attach(Attachment attachment) {
  require(attachment.observer != nullptr, "the observer is null");
  static std::atomic<std::uint64_t> last = 0;
  attachment.handle = ObserverHandle{++last};
  update([&](Snapshot& next) { next.observers.push_back(attachment); });
  return attachment.handle;
}

std::shared_ptr<Observer> Watchers::detach(ObserverHandle handle) {
  std::shared_ptr<Observer> observer;
  update([&](Snapshot& next) {
    const auto found = std::ranges::find(next.observers, handle, &Attachment::handle);
    if (found == next.observers.end()) return;
    observer = found->observer;
    next.observers.erase(found);
  });
  return observer;
}

void Watchers::set_monitor(std::shared_ptr<Monitoring> monitor) {
  update([&](Snapshot& next) { next.monitor = std::move(monitor); });
}

void Watchers::clear() {
  update([](Snapshot& next) { next = {}; });
}

}  // namespace troupe::actors
