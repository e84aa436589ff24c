#pragma once

// What a plugin provides for a device that runs ahead of the host. It only passes commands on: the
// actors decide their order, and how long memory lasts.
//
// Whatever here is not `noexcept` may throw an `Error`. Once the device can do no more, its code is
// `device_lost`.

#include <memory>

#include "kernels/kernel.hpp"

namespace troupe::kernels {

/// A point in a queue.
class Marker {
 public:
  virtual ~Marker() = default;

  /// Whether every command before it has finished. It does not wait, and any thread may call it.
  virtual bool is_reached() const = 0;
};

/// Commands that can be launched as one, again and again. It outlasts its launches, of which one
/// at a time is in flight.
class CommandGraph {
 public:
  virtual ~CommandGraph() = default;
};

/// Two tensors on the device.
struct Copy {
  Tensor source;
  Tensor target;
};

/// Commands that the device carries out in order. No call waits for the device.
class Queue {
 public:
  virtual ~Queue() = default;

  // Any thread may call these two at any time.

  /// Holds back later commands until a marker of another queue has been reached.
  virtual void wait_for(const Marker& marker) = 0;
  /// Gives back memory from any of the device's queues, once the commands so far have finished.
  virtual void free(std::byte* memory) noexcept = 0;

  // One thread at a time calls the rest, and runs kernels on the queue.

  /// Memory for later commands, aligned to 256 bytes. `bytes` is not 0. Throws `out_of_memory`.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Copies between pinned memory and the device's own, in either direction.
  virtual void transfer(const std::byte* source, std::byte* target, std::size_t bytes) = 0;
  /// Copies `source`, broadcast if need be, into `target`, which is not empty. It converts as Cast
  /// does, and takes any strides. A source of one element may be on the host, and is read at once.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;
  /// The same for copies that do not depend on each other, in as few commands as it can.
  virtual void copy_all(std::span<const Copy> copies) {
    for (const auto& [source, target] : copies) copy(source, target);
  }
  virtual void launch(const CommandGraph& recording) = 0;
  virtual std::unique_ptr<Marker> mark() = 0;
  /// Has `body` add commands of its own, through what the device's own API calls this queue.
  virtual void lend(FunctionRef<void(void* handle)> body) = 0;
};

/// Makes a recording, on one thread, which may use other queues meanwhile. After any exception the
/// capture is destroyed, and that leaves the device usable.
class Capture {
 public:
  using Body = FunctionRef<void()>;

  /// A loop's counters, which are int64s on the device.
  enum Counter : std::uint8_t {
    /// The number of the iteration.
    index,
    /// How many iterations this launch has finished.
    done,
    /// How many it may run.
    allowed,
    /// For the device to note when the launch began.
    began,
    counter_count,
  };

  virtual ~Capture() = default;

  /// Takes the commands to record, which are `copy` and kernels. Inside a body, it is another one.
  virtual Queue& queue() = 0;

  /// Records a choice that the device makes. `condition` is one boolean. Branches may nest, and
  /// either may be empty.
  virtual void branch(const Tensor& condition, Body then, Body otherwise) = 0;
  /// Records a loop that runs while the boolean `condition` is true and `done < allowed`, and adds
  /// one to `index` and `done` after each iteration. So that it can be stopped and others get their
  /// turn, it also ends after the first iteration that finishes a few milliseconds into a launch.
  virtual void loop(const Tensor& condition, const Tensor& counters, Body body) = 0;
  /// Record a copy from or to `table[done]`. Both tensors are contiguous, and neither is empty.
  virtual void read_row(const Tensor& table, const Tensor& counters, const Tensor& row) = 0;
  virtual void write_row(const Tensor& row, const Tensor& counters, const Tensor& table) = 0;

  virtual std::unique_ptr<CommandGraph> finish() = 0;
};

/// One device. Any thread may call it. It outlasts all that it makes.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual const KernelRegistry& kernels() const = 0;
  /// How many bytes of memory it has.
  virtual std::size_t capacity() const = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;
  virtual std::unique_ptr<Capture> make_capture() = 0;

  /// Host memory that transfers can use, and that kernels can write to at the same address.
  virtual std::byte* pin(std::size_t bytes) = 0;
  virtual void unpin(std::byte* memory) noexcept = 0;
  /// Gives memory that has been freed back to the system.
  virtual void trim() noexcept = 0;
};

/// What a plugin exports, as `troupe_accelerators`.
struct AcceleratorPlugin {
  /// Throws `no_device`, saying what is missing, unless it can use the device of this number.
  std::unique_ptr<Accelerator> (*open)(int index);
  /// It needs no device.
  const KernelRegistry& (*kernels)();
};

}  // namespace troupe::kernels
