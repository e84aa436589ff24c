#include "actors/worker.hpp"

#include <caf/actor_system.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include "actors/thread_pool.hpp"

namespace troupe::actors {
namespace {

thread_local Worker* innermost = nullptr;

}  // namespace

caf::resumable::resume_result Job::resume(caf::execution_unit* unit,
                                          std::size_t /*max_throughput*/) {
  run(*static_cast<Worker*>(unit));
  return awaiting_message;
}

Worker::Worker(ThreadPool& pool)
    : execution_unit(&pool.system()), pool_(pool), outer_(std::exchange(innermost, this)) {}

Worker::~Worker() { innermost = outer_; }

Worker* Worker::current() { return innermost; }

void Worker::run(Job& first) {
  origin_ = first.origin;
  first.resume(this, 1);
  while (true) {
    // Light jobs come first, because they may uncover heavy ones that can run side by side.
    while (!light_.empty()) light_.pop_front().resume(this, 1);
    if (heavy_.empty()) return;
    Job& next = heavy_.pop_front();
    if (!heavy_.empty() && pool_.count() > 1) pool_.share(heavy_);
    next.resume(this, 1);
  }
}

void Worker::wake(Job& job) {
  job.origin = origin_;
  if (pool_.is_stepped()) {
    pool_.post(job);
  } else {
    (job.is_heavy() ? heavy_ : light_).push_front(job);
  }
}

void Worker::exec_later(caf::resumable* actor) { system().scheduler().enqueue(actor); }

}  // namespace troupe::actors
