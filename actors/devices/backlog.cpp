#include "actors/devices/backlog.hpp"

#include <algorithm>

#include "actors/nodes/frame.hpp"

namespace troupe::actors {

Backlog::Backlog() = default;
Backlog::~Backlog() = default;

void Backlog::add(const WorkPtr& work) noexcept {
  if (!work) return;
  const std::scoped_lock lock(mutex_);
  WorkPtr& last = work_[work->stream.number];
  if (!last || last->number < work->number) last = work;
}

void Backlog::adopt(std::unique_ptr<Frame> body) noexcept {
  for (const WorkPtr& work : body->backlog()->work_) add(work);
  const std::scoped_lock lock(mutex_);
  body->backlog()->sibling_ = std::move(adopted_);
  adopted_ = std::move(body);
}

WorkPtr Backlog::unfinished() const noexcept {
  const auto* const found =
      std::ranges::find_if(work_, [](const WorkPtr& work) { return work && !work->is_done(); });
  return found != work_.end() ? *found : nullptr;
}

void Backlog::clear() noexcept {
  work_.fill(nullptr);
  while (std::unique_ptr<Frame> body = std::move(adopted_)) {
    adopted_ = std::move(body->backlog()->sibling_);
    body->backlog()->clear();
    FramePool& pool = body->pool();
    pool.put_back(std::move(body));
  }
}

}  // namespace troupe::actors
