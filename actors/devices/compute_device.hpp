#pragma once

#include <atomic>
#include <cstdint>

#include "actors/scheduler/actor_name.hpp"
#include "actors/scheduler/gate.hpp"
#include "troupe/runtime.hpp"

namespace troupe::actors {

class CpuDevice;
class GpuDevice;

/// What a device actor owns: threads or streams, memory and counters. Node actors use it directly,
/// so that no tensor has to pass through the actor's mailbox. Once the actor has exited it computes
/// no more, but tensors and handles may still refer to it.
class ComputeDevice {
 public:
  explicit ComputeDevice(Device called) : name(called) {}
  virtual ~ComputeDevice() = default;

  /// Whose threads run the node actors of its models. A CPU is its own host.
  virtual CpuDevice& host() = 0;
  /// Null for a CPU.
  virtual GpuDevice* as_gpu() { return nullptr; }

  RuntimeCounters counters();

  // These tell the actor. The caller holds a pass of the gate.

  /// Says that a request has ended. Nearly always it sends no message.
  void note_activity() noexcept;
  /// Has the model's actor exit when the device's does.
  void supervise(ActorName model) const;

  const Device name;
  /// Requests hold a pass. Closing it stops them.
  Gate gate;
  struct {
    std::atomic<std::uint64_t> made = 0;
    std::atomic<std::uint64_t> succeeded = 0;
    std::atomic<std::uint64_t> failed = 0;
  } requests;
  struct {
    std::atomic<std::uint64_t> products = 0;
    std::atomic<std::uint64_t> rows = 0;
  } shared;
  ActorName actor;

 protected:
  /// Says that the device can do no more. It may be called until `stop` returns.
  void report_loss(const std::shared_ptr<const Error>& why) noexcept;

 private:
  friend class DeviceActor;

  enum class Activity : std::uint8_t {
    /// The actor has no timer running.
    asleep,
    /// No request has ended since it last looked.
    quiet,
    busy,
  };

  /// Only the counters that depend on the kind of device, such as those of memory.
  virtual RuntimeCounters own_counters() = 0;
  /// Gives idle memory back to the system.
  virtual void trim() noexcept = 0;
  /// Ends its threads, once the gate has emptied.
  virtual void stop() noexcept = 0;

  std::atomic<Activity> activity_ = Activity::asleep;
  std::atomic<bool> is_lost_ = false;
};

}  // namespace troupe::actors
