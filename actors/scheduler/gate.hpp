#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace troupe::actors {

/// Counts who is using a runtime, so that it can turn newcomers away and wait for the rest.
class Gate {
  struct Leave {
    void operator()(Gate* gate) const {
      const std::scoped_lock lock(gate->mutex_);
      if (--gate->inside_ == 0) gate->emptied_.notify_all();
    }
  };

 public:
  /// While one is held, the runtime's threads and actor system are there.
  using Pass = std::unique_ptr<Gate, Leave>;

  /// Null once the gate is closed.
  Pass enter() {
    const std::scoped_lock lock(mutex_);
    if (is_closed()) return nullptr;
    ++inside_;
    return Pass(this);
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }

  void wait_until_empty() {
    std::unique_lock lock(mutex_);
    emptied_.wait(lock, [&] { return inside_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  std::size_t inside_ = 0;
  /// Every node reads this, so it is kept off the mutex's cache line.
  alignas(64) std::atomic<bool> closed_ = false;
};

}  // namespace troupe::actors
