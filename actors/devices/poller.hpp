#pragma once

#include <array>
#include <condition_variable>
#include <thread>

#include "actors/devices/work.hpp"
#include "actors/scheduler/drive.hpp"

namespace troupe::actors {

/// Finds out when a device's work is done, and wakes the actors that wait for it. Its thread polls,
/// since a callback from the driver would stall the queue, and sleeps while there is no work.
class Poller {
 public:
  /// A stepped one has no thread, and looks only when `poll` is called.
  Poller(Drive drive, std::function<void(const Failure&)> on_loss);
  ~Poller() { stop(); }

  /// The caller holds the stream's mutex.
  void add(WorkPtr work) noexcept;
  /// The end of `work`, for which it now polls eagerly.
  Completion& await(Work& work) noexcept;

  /// Looks at each stream once. Returns false if there was no work to look at.
  bool poll() noexcept;
  bool is_idle() const;
  /// Waits until no work is left.
  void stop() noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  /// The unfinished work of one stream, oldest first.
  struct Pending {
    WorkPtr first;
    Work* last = nullptr;
  };

  void watch();
  bool conclude_first(Pending& pending) noexcept;

  const std::function<void(const Failure&)> on_loss_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Pending, DeviceStream::most> streams_;
  std::size_t unfinished_ = 0;
  std::size_t awaited_ = 0;
  Clock::time_point last_awaited_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::actors
