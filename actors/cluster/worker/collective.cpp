#include "actors/cluster/worker/collective.hpp"

#include "support/fail.hpp"

namespace troupe::actors {

bool Collective::exchange(std::int64_t number, std::vector<Value> values, Waiter& waiter) {
  for (std::size_t receiver = 0; receiver < size; ++receiver) {
    if (receiver != rank) send_(receiver, number, std::move(values[receiver]));
  }
  const std::scoped_lock lock(mutex_);
  Inbox& inbox = inboxes_[number];
  require(inbox.values.emplace(rank, std::move(values[rank])).second,
          "it shares its tag with another");
  return !failure_ && inbox.values.size() < size && inbox.filled.listen(waiter);
}

std::vector<Value> Collective::take(std::int64_t number) {
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Error(*failure_);
  std::vector<Value> values;
  for (auto& [sender, value] : inboxes_.at(number).values) values.push_back(std::move(value));
  return values;
}

void Collective::deliver(std::int64_t number, std::size_t sender, Value value) {
  constexpr std::size_t most_exchanges = 1 << 17;
  const std::scoped_lock lock(mutex_);
  Inbox& inbox = inboxes_[number];
  require(sender < size && sender != rank && inboxes_.size() <= most_exchanges &&
              inbox.values.emplace(sender, std::move(value)).second,
          "it sent a share that was not awaited");
  if (inbox.values.size() == size) inbox.filled.complete();
}

void Collective::give_up(const Error& why) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = why;
  for (auto& [number, inbox] : inboxes_) inbox.filled.complete();
}

}  // namespace troupe::actors
