#include "actors/scheduler/gate.hpp"

namespace troupe::actors {

Gate::Pass Gate::try_enter() {
  const std::scoped_lock lock(mutex_);
  if (is_closed()) return nullptr;
  ++inside_;
  return Pass(this);
}

Gate::Pass Gate::enter() {
  Pass pass = try_enter();
  if (!pass) throw why_closed();
  return pass;
}

void Gate::leave() noexcept {
  std::unique_lock lock(mutex_);
  const bool is_last = --inside_ == 0;
  lock.unlock();
  if (is_last) emptied.complete();
}

void Gate::close(std::shared_ptr<const Error> why) noexcept {
  std::unique_lock lock(mutex_);
  if (closed_.exchange(true)) return;
  why_ = std::move(why);
  lock.unlock();
  leave();
}

Error Gate::why_closed() const {
  const std::scoped_lock lock(mutex_);
  return why_ ? *why_ : Error(ErrorCode::shut_down, "the runtime has shut down");
}

}  // namespace troupe::actors
