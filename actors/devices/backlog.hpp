#pragma once

#include <algorithm>
#include <array>

#include "actors/devices/work.hpp"
#include "actors/scheduler/spin.hpp"

namespace troupe::actors {

/// What a frame has left with an accelerator. The frame is not reused until all of it is done,
/// which also bounds how far the host can run ahead.
class Backlog {
 public:
  /// Any of the frame's actors may call these. `work` may be null.
  void add(const WorkPtr& work) noexcept {
    if (!work) return;
    const std::scoped_lock lock(mutex_);
    WorkPtr& last = work_[work->stream.number];
    if (!last || last->number < work->number) last = work;
  }
  void add(const Backlog& other) noexcept {
    for (const WorkPtr& work : other.work_) add(work);
  }

  // For when the frame is quiet.

  /// Some work that is not done, or null.
  WorkPtr unfinished() const noexcept {
    const auto* const found =
        std::ranges::find_if(work_, [](const WorkPtr& work) { return work && !work->is_done(); });
    return found != work_.end() ? *found : nullptr;
  }
  void clear() noexcept { work_.fill(nullptr); }

 private:
  BriefMutex mutex_;
  /// The last on each stream.
  std::array<WorkPtr, DeviceStream::most> work_;
};

}  // namespace troupe::actors
