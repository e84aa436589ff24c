#include "actors/cluster/transport/chores.hpp"

#include <pthread.h>

#include "support/fail.hpp"

namespace troupe::actors {

Chores::Chores() : thread_([this] { serve(); }) {}

void Chores::add(std::function<void()> chore) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return;
  waiting_.push_back(std::move(chore));
  changed_.notify_one();
}

void Chores::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void Chores::serve() {
  pthread_setname_np(pthread_self(), "troupe-chores");
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_stopping_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    const std::function<void()> chore = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    warn_if_throws("a chore of the network", chore);
  }
}

}  // namespace troupe::actors
