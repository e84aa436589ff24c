#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/scheduler/completion.hpp"
#include "kernels/accelerator.hpp"
#include "kernels/offload.hpp"

namespace troupe::actors {

class Work;
using WorkPtr = std::shared_ptr<Work>;
using Failure = std::shared_ptr<const Error>;

/// One of a device's queues.
struct DeviceStream {
  static constexpr std::size_t most = 16;

  DeviceStream(std::size_t place, std::unique_ptr<kernels::Queue> commands)
      : number(place), queue(std::move(commands)) {}

  const std::size_t number;
  const std::unique_ptr<kernels::Queue> queue;
  /// Held by whoever is adding a piece of work.
  std::mutex mutex;
  /// Counts the pieces of work. The mutex guards it.
  std::uint64_t length = 0;
  /// The number of the last piece, or 0 once some other has been chosen to follow it.
  std::atomic<std::uint64_t> open_end = 0;
  std::atomic<int> unfinished = 0;
};

/// Adds to a kernel's error which node it was, and where.
using Blame = std::function<Error(const Error&)>;

/// A fault that some work may raise. What `blame` refers to does not change until the work is done,
/// since the frame is not reused until then.
struct FaultWatch {
  Blame blame{};
  kernels::Offload::Explain explain{};
  /// Pinned memory that holds the fault.
  BufferRef slot{};

  kernels::Fault& fault() const { return *reinterpret_cast<kernels::Fault*>(slot->data()); }
};

/// The commands of one node's firing. It is the ready event of the tensors that they write.
///
/// The host runs ahead, so a kernel can fail after its outputs have been sent on. Failures thus
/// flow a second way, from each piece of work to those that read its results, and come out wherever
/// the host needs a value.
class Work {
 public:
  explicit Work(DeviceStream& on) : stream(on) {}

  bool is_done() const { return done_.is_done(); }
  /// Null unless it is done and has failed.
  Failure failure() const { return is_done() ? failure_ : nullptr; }
  /// Holds back the later commands of another stream until it is done.
  void precede(kernels::Queue& queue) const;

  DeviceStream& stream;
  std::uint64_t number = 0;

 private:
  friend class Submission;
  friend class Poller;

  /// If the device has finished it and its causes are done, settles its failure and lets go of all
  /// that it held.
  bool try_conclude() noexcept;
  Failure find_failure() const;

  /// Null if the device failed before it could be marked.
  std::unique_ptr<kernels::Marker> marker_;
  /// The work that wrote its inputs.
  std::vector<WorkPtr> causes_;
  std::vector<FaultWatch> watches_;
  /// Memory that the device's own ordering does not protect.
  std::vector<BufferRef> held_;
  Failure failure_;
  Completion done_;

  // The poller's mutex guards these.
  WorkPtr next_in_stream_;
  bool is_awaited_ = false;
};

}  // namespace troupe::actors
