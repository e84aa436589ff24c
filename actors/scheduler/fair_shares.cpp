#include "actors/scheduler/fair_shares.hpp"

#include <algorithm>
#include <atomic>

namespace troupe::actors {
namespace {

/// How far an account may get ahead of another. Each change of model costs a cold cache.
constexpr std::chrono::milliseconds allowed_lead(1);
constexpr std::chrono::milliseconds most_savings(4);
/// Bounds the search of a long queue. Jobs further back wait until they have moved up.
constexpr int farthest_look = 64;

}  // namespace

Account FairShares::open_account() {
  static std::atomic<std::size_t> opened = 0;
  return static_cast<Account>(1 + opened++ % (account_count - 1));
}

std::chrono::nanoseconds FairShares::standing(Account account) const {
  return std::max<std::chrono::nanoseconds>(used_[static_cast<std::size_t>(account)],
                                            served_ - most_savings);
}

void FairShares::charge(Account account, std::chrono::nanoseconds time) {
  if (account != Account::none) used_[static_cast<std::size_t>(account)] = standing(account) + time;
}

Job& FairShares::choose(const JobList& queue) const {
  Job* neediest = queue.front();
  Job* job = neediest;
  for (int looked = 0; job != nullptr && job->account != Account::none && looked < farthest_look;
       ++looked, job = JobList::after(*job)) {
    if (standing(job->account) < standing(neediest->account)) neediest = job;
  }
  return *neediest;
}

bool FairShares::must_yield(Account account, const JobList& queue) const {
  if (account == Account::none || queue.empty()) return false;
  const Account other = choose(queue).account;
  return other != Account::none && standing(other) + allowed_lead < standing(account);
}

}  // namespace troupe::actors
