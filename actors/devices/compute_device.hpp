#pragma once

#include <atomic>
#include <cstdint>

namespace troupe::actors {

/// What a device actor owns. Node actors use it directly, so that no tensor has to pass through the
/// device's mailbox.
class ComputeDevice {
 public:
  enum class Activity : std::uint8_t {
    /// The device actor has no timer running.
    asleep,
    /// No request has ended since it last looked.
    quiet,
    busy,
  };

  virtual ~ComputeDevice() = default;

  /// Gives idle memory back to the system.
  virtual void trim() noexcept = 0;

  std::atomic<Activity> activity = Activity::asleep;
};

}  // namespace troupe::actors
