#include "actors/imperative/ledger.hpp"

namespace troupe::actors {

Ledger::Period Ledger::close_period() noexcept {
  const std::size_t closed = std::exchange(period_, 1 - period_);
  return {closed, issued_[closed], calls_};
}

void Ledger::note_end(const Ticket& ticket) noexcept {
  if (++ended_[ticket.period] != awaited_[ticket.period]) return;
  const std::scoped_lock lock(mutex_);
  drained_.notify();
}

void Ledger::wait_out(const Period& period) {
  awaited_[period.number] = period.issued;
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [&] { return ended_[period.number] == period.issued; });
}

std::shared_ptr<CallFailure> Ledger::note_failure(const Ticket& ticket,
                                                  std::shared_ptr<const Error> error) noexcept try {
  auto failure = std::make_shared<CallFailure>(std::move(error), ticket.call);
  const std::scoped_lock lock(mutex_);
  failures_.emplace(ticket.call, failure);
  if (failures_.size() > most_failures &&
      std::erase_if(failures_, [&](const auto& entry) { return is_thrown(*entry.second); }) == 0) {
    failures_.erase(std::prev(failures_.end()));
  }
  return failure;
} catch (...) {
  return out_of_memory_;
}

std::shared_ptr<const Error> Ledger::settle(const Period& period) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Error> first;
  while (!failures_.empty() && failures_.begin()->first < period.next_call) {
    const std::shared_ptr<CallFailure> failure = failures_.extract(failures_.begin()).mapped();
    if (!first && !is_thrown(*failure)) first = failure->error;
  }
  settled_calls_ = period.next_call;
  return first;
}

}  // namespace troupe::actors
