#include "actors/cluster/transport/courier.hpp"

#include "actors/cluster/transport/network.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void Courier::take(std::function<void()> task, Company company) {
  ExecutionUnit* const unit = ExecutionUnit::current();
  const bool has_company =
      unit != nullptr && unit->pool().counts_slots() &&
      (company == Company::in_queue ? unit->pool().has_queue() : unit->has_adopted());
  std::unique_lock lock(mutex_);
  if (pass_) return tasks_.push_back(std::move(task));
  Gate::Pass pass = has_company ? gate_.try_enter() : Gate::Pass();
  if (!pass) {
    lock.unlock();
    return network_.post_or_run(std::move(task));
  }
  tasks_.push_back(std::move(task));
  pass_ = std::move(pass);
  lock.unlock();
  if (company == Company::in_queue) return unit->pool().post(*this);
  JobList own;
  own.push_back(*this);
  unit->adopt(own);
}

void Courier::run(ExecutionUnit& /*unit*/) noexcept {
  std::unique_lock lock(mutex_);
  const Gate::Pass pass = std::move(pass_);
  auto tasks = std::exchange(tasks_, {});
  lock.unlock();
  warn_if_throws("sending to the network", [&] {
    network_.post_or_run(
        [&network = network_, all = std::move(tasks)] { network.run_with_one_write(all); });
  });
}

}  // namespace troupe::actors
