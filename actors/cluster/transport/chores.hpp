#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace troupe::actors {

/// A thread for what would hold up heartbeats: reading weights, hashing, compiling, and calling the
/// application.
class Chores {
 public:
  Chores();
  ~Chores() { stop(); }

  /// They run in order, and are destroyed on that thread too.
  void add(std::function<void()> chore);
  /// Finishes those that it has. Later ones never run.
  void stop();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::actors
