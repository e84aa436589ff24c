#pragma once

#include <map>
#include <mutex>

#include "kernels/accelerator.hpp"

namespace troupe::actors {

/// Hands out a device's pinned host memory, and keeps it for reuse: pinning is slow, and unpinning
/// waits for the whole device. It outlasts its buffers. Any thread may use it.
class PinnedPool {
 public:
  explicit PinnedPool(kernels::Accelerator& accelerator) : accelerator_(accelerator) {}
  ~PinnedPool() { trim(); }

  BufferRef allocate(std::size_t bytes);
  /// Gives idle blocks back to the system.
  void trim() noexcept;

 private:
  class PinnedBuffer;
  /// By size.
  using Blocks = std::multimap<std::size_t, std::byte*>;

  Blocks::node_type take(std::size_t bytes);

  kernels::Accelerator& accelerator_;
  std::mutex mutex_;
  Blocks idle_;
};

}  // namespace troupe::actors
