#include "actors/scheduler/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <exception>

#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {
namespace {

/// A pool's threads count from 1. A caller that borrows a slot is 0.
constinit thread_local int thread_number = 0;

}  // namespace

ThreadPool::ThreadPool(caf::actor_system& system, const Options& options)
    : system_(system),
      options_(options),
      loops_(counts_slots() ? options.slots : 1),
      free_slots_(options.slots) {
  // The others start when they are needed. With one, every job runs even if they cannot.
  const Lock lock(mutex_);
  if (counts_slots()) start_thread();
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::start_thread() {
  threads_.emplace_back([this, number = static_cast<int>(threads_.size()) + 1] {
    thread_number = number;
    pthread_setname_np(pthread_self(), "troupe-compute");
    options_.cpus.adopt();
    serve();
  });
  ++searching_;
}

void ThreadPool::stop() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  woken_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  stalls_.stop();
}

int ThreadPool::open_tasks() const {
  return queue_.size() + (spare_slots() > 0 ? loops_.open_runs() : 0);
}

void ThreadPool::announce() {
  note_queue();
  if (options_.is_synchronous) return woken_.notify_all();
  if (reclaiming_ > 0 && free_slots_ > 0) slot_freed_.notify_one();
  const int open = open_tasks();
  if (open == 0 || is_stepped() || stopping_) return;
  ++news_;
  while (searching_ < std::min(open, spare_slots())) {
    if (sleeping_ > 0) {
      --sleeping_;
      ++searching_;
      ++wake_ups_;
      woken_.notify_one();
      continue;
    }
    try {
      start_thread();
    } catch (const std::exception&) {
      return;  // The threads that exist will get to it.
    }
  }
}

void ThreadPool::serve() {
  ExecutionUnit unit(*this);
  Lock lock(mutex_);
  for (bool patient = false; !stopping_;) {
    const unsigned seen = news_;
    if (spare_slots() > 0 && open_tasks() > 0) {
      --searching_;
      --free_slots_;
      patient = queue_.empty() ? help_with_loops(lock) : do_some_work(lock, unit, nullptr);
      ++searching_;
      ++free_slots_;
      if (reclaiming_ > 0) slot_freed_.notify_one();
    } else if (patient && searching_ <= spare_slots()) {
      lock.unlock();
      // It has no work, and may be on the core of the thread that is to finish the last or bring
      // more.
      patient = spin_until([&] { return news_ != seen; }, true);
      lock.lock();
    } else {
      --searching_;
      ++sleeping_;
      woken_.wait(lock, [&] { return wake_ups_ > 0 || stopping_; });
      --wake_ups_;
      patient = true;
    }
  }
}

Job* ThreadPool::chosen_job() const {
  return queue_.empty() || !counts_slots() ? queue_.front() : &shares_.choose(queue_);
}

bool ThreadPool::do_some_work(Lock& lock, ExecutionUnit& unit, const Job* origin) {
  // A whole job needs no coordination, so it is a better use of a thread than part of a loop.
  if (Job* const job = chosen_job();
      job != nullptr && (origin == nullptr || job->origin == origin)) {
    const Account account = queue_.remove(*job).account;
    shares_.serve(account);
    note_queue();
    lock.unlock();
    unit.run(*job);
    lock.lock();
    shares_.charge(account, unit.unreported_);
    return true;
  }
  if (loops_.open_runs() == 0) return false;
  lock.unlock();
  loops_.help(thread_number);
  lock.lock();
  return true;
}

bool ThreadPool::help_with_loops(Lock& lock) {
  ++helping_;
  lock.unlock();
  const auto is_needed = [&] { return has_queue() || reclaiming_ > 0; };
  unsigned seen = news_ - 1;
  const auto helps = [&] {
    const unsigned latest = news_;
    return std::exchange(seen, latest) != latest && loops_.help(thread_number);
  };
  bool patient = true;
  while (patient && !is_needed())
    patient = spin_until([&] { return is_needed() || helps(); }, must_give_way());
  lock.lock();
  --helping_;
  return patient;
}

bool ThreadPool::must_give_way() const {
  // Between requests, the thread that is to bring the next may be waiting for this very core.
  return gives_way_ || free_slots_ + helping_ == options_.slots;
}

void ThreadPool::parallel_for(int tasks, FunctionRef<void(int)> task) {
  loops_.run(thread_number, tasks, task, [&] {
    ++news_;
    if (free_slots_ == 0 || helping_ >= std::min(tasks, options_.slots) - 1) return;
    const Lock lock(mutex_);
    announce();
  });
}

void ThreadPool::post_behind(Job& job, int others) {
  const Lock lock(mutex_);
  queue_.insert(job, others);
  announce();
}

void ThreadPool::share(JobList& jobs) {
  const Lock lock(mutex_);
  while (!jobs.empty()) queue_.push_front(jobs.pop_front());
  announce();
}

bool ThreadPool::report(Account account, std::chrono::nanoseconds time, JobList& jobs) {
  Lock lock(mutex_);
  shares_.charge(account, time);
  if (!counts_slots() || !shares_.must_yield(account, queue_)) return false;
  lock.unlock();
  share(jobs);
  return true;
}

bool ThreadPool::step_aside(const Job* origin, JobList& jobs) {
  constexpr int longest_search = 128;
  const Lock lock(mutex_);
  int others = 0;
  const Job* job = queue_.front();
  for (int place = 1; job != nullptr && place <= longest_search;
       ++place, job = JobList::after(*job)) {
    if (job->origin != job && job->origin != origin) others = place;
  }
  if (others == 0 || !counts_slots()) return false;
  while (!jobs.empty()) queue_.insert(jobs.pop_front(), others++);
  announce();
  return true;
}

bool ThreadPool::withdraw(Job& job) {
  const Lock lock(mutex_);
  if (!queue_.contains(job)) return false;
  queue_.remove(job);
  note_queue();
  return true;
}

void ThreadPool::hurry(const Job& origin) {
  const Lock lock(mutex_);
  for (Job* next = queue_.front(); next != nullptr;) {
    Job& job = *std::exchange(next, JobList::after(*next));
    if (job.origin == &origin || job.origin == nullptr) queue_.push_front(queue_.remove(job));
  }
}

void ThreadPool::work_on(Job& job, const Completion& done, TimePoint limit) {
  const Blocking own_slot;
  Lock lock(mutex_);
  if (spare_slots() <= 0 || !queue_.empty() || is_stepped() || !options_.lends_slots) {
    // A request from a callback goes first. Behind the others, each would block one more thread.
    ExecutionUnit::current() != nullptr ? queue_.push_front(job) : queue_.push_back(job);
    announce();
    return;
  }
  --free_slots_;
  lock.unlock();
  ExecutionUnit unit(*this);
  unit.is_borrowed_ = true;
  unit.limit_ = limit;
  unit.run(job);
  lock.lock();
  help_until(lock, unit, job, done);
  ++free_slots_;
  announce();
}

void ThreadPool::help_until(Lock& lock, ExecutionUnit& unit, const Job& origin,
                            const Completion& done) {
  for (bool patient = true; patient && !done.is_done() && reclaiming_ == 0;) {
    if (unit.is_past_limit()) return;
    const unsigned seen = news_;
    if (do_some_work(lock, unit, &origin)) continue;
    // Another request's job could keep the caller long after its own has ended.
    if (!queue_.empty()) return;
    lock.unlock();
    patient = spin_until([&] { return done.is_done() || news_ != seen; }, gives_way_);
    lock.lock();
  }
}

bool ThreadPool::work_until(const Job* origin, const Completion& done, TimePoint limit) {
  ExecutionUnit unit(*this);
  unit.limit_ = limit;
  for (Lock lock(mutex_); !done.is_done() && !unit.is_past_limit();) {
    Job* job = queue_.front();
    while (job != nullptr && job->origin != origin) job = JobList::after(*job);
    if (job == nullptr) {
      woken_.wait_for(lock, Interruptible::period);
      continue;
    }
    queue_.remove(*job);
    note_queue();
    lock.unlock();
    unit.run(*job);
    lock.lock();
  }
  return done.is_done();
}

Job* ThreadPool::next_job() {
  const Lock lock(mutex_);
  return queue_.front();
}

bool ThreadPool::step() {
  ExecutionUnit unit(*this);
  Lock lock(mutex_);
  return do_some_work(lock, unit, nullptr);
}

void ThreadPool::bring_forward(std::size_t place) {
  const Lock lock(mutex_);
  if (queue_.empty()) return;
  Job* job = queue_.front();
  for (place %= queue_.size(); place > 0; --place) job = JobList::after(*job);
  queue_.push_front(queue_.remove(*job));
}

void ThreadPool::vacate(ExecutionUnit& unit) {
  for (JobList* const jobs : {&unit.adopted_, &unit.light_, &unit.heavy_}) {
    while (!jobs->empty()) queue_.push_front(jobs->remove(*jobs->back()));
  }
  ++free_slots_;
  announce();
}

void ThreadPool::take_slot(ExecutionUnit& unit, std::uint64_t visit) {
  const Lock lock(mutex_);
  if (unit.slot_.compare_exchange_strong(visit, ExecutionUnit::vacated)) vacate(unit);
}

void ThreadPool::reclaim_slot() noexcept {
  Lock lock(mutex_);
  ++reclaiming_;
  slot_freed_.wait(lock, [&] { return free_slots_ > 0; });
  --reclaiming_;
  --free_slots_;
  announce();
}

std::uint64_t ThreadPool::give_up_slot(ExecutionUnit& unit) {
  const Lock lock(mutex_);
  const std::uint64_t before = unit.slot_.exchange(ExecutionUnit::vacated);
  if (before != ExecutionUnit::vacated) vacate(unit);
  return before;
}

}  // namespace troupe::actors
