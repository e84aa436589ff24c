#include "support/fork.hpp"

#include <pthread.h>

#include <vector>

namespace troupe {

struct ForkHandlers {
  /// Never destroyed, because static objects may outlive it.
  static ForkHandlers& only() {
    static ForkHandlers& handlers = *new ForkHandlers;
    return handlers;
  }

  static void lock_all() {
    only().mutex.lock();
    for (std::mutex* const each : only().guarded) each->lock();
  }
  static void unlock_all() {
    for (std::mutex* const each : only().guarded) each->unlock();
    only().mutex.unlock();
  }
  static void begin_child() {
    ++ProcessBound::generation;
    unlock_all();
  }

  std::mutex mutex;
  std::vector<std::mutex*> guarded;
};

namespace {

[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(ForkHandlers::lock_all, ForkHandlers::unlock_all, ForkHandlers::begin_child);
}

}  // namespace

Error ProcessBound::left_behind() {
  return {ErrorCode::shut_down,
          "this process is the child of a fork, and the runtime stayed in its parent; make a "
          "runtime after the fork, and load the model into that"};
}

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(ForkHandlers::only().mutex);
  ForkHandlers::only().guarded.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(ForkHandlers::only().mutex);
  std::erase(ForkHandlers::only().guarded, this);
}

}  // namespace troupe
