#include "actors/nodes/line.hpp"

#include "actors/nodes/execution.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

bool Line::enter(Member& member) {
  const std::scoped_lock lock(mutex_);
  if (current_ == nullptr) {
    current_ = &member;
    return true;
  }
  waiting_.emplace(member.ticket_ = ++tickets_, &member);
  return false;
}

bool Line::withdraw(const Member& member) {
  const std::scoped_lock lock(mutex_);
  return waiting_.erase(member.ticket_) > 0;
}

void Line::leave(const Member& member) noexcept {
  std::unique_lock lock(mutex_);
  if (current_ != &member) return;
  Member* const next = waiting_.empty() ? nullptr : waiting_.extract(waiting_.begin()).mapped();
  current_ = next;
  lock.unlock();
  if (next != nullptr) next->wake(nullptr);
}

void Line::refuse_own_operator() const {
  const Execution* const inside = Execution::current();
  require(inside == nullptr ||
              !inside->is_within([&](const Execution& outer) { return outer.line() == this; }),
          "a model with state runs one request at a time, so it cannot be waited for from inside "
          "one of its own");
}

}  // namespace troupe::actors
