#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "actors/scheduler/completion.hpp"
#include "troupe/error.hpp"

namespace troupe::actors {

/// Counts who is using a device, so that it can turn newcomers away and wait for the rest.
class Gate {
  struct Leave {
    void operator()(Gate* gate) const { gate->leave(); }
  };

 public:
  /// While one is held, the device's threads and the runtime's actor system are there.
  using Pass = std::unique_ptr<Gate, Leave>;

  /// Null once the gate is closed.
  Pass try_enter();
  /// Throws why it is closed.
  Pass enter();

  /// Without a reason, the runtime is shutting down. The first call counts.
  void close(std::shared_ptr<const Error> why = nullptr) noexcept;
  bool is_closed() const { return closed_.load(std::memory_order_relaxed); }
  Error why_closed() const;

  /// It comes when the gate is closed and nobody is inside.
  Completion emptied;

 private:
  void leave() noexcept;

  mutable std::mutex mutex_;
  /// An open gate counts as being inside itself.
  std::size_t inside_ = 1;
  std::shared_ptr<const Error> why_;
  /// Every node reads this, so it is kept off the mutex's cache line.
  alignas(64) std::atomic<bool> closed_ = false;
};

}  // namespace troupe::actors
