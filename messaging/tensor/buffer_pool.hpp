#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "messaging/tensor/buffer.hpp"
#include "support/fork.hpp"

namespace troupe {

/// Hands out host memory aligned to 64 bytes, and keeps large blocks for reuse, since fresh pages
/// cost more than most kernels. Its buffers may outlive its handles. Any thread may use it.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
  struct Tally;
  struct Refund {
    void operator()(Tally* tally) const noexcept;
    std::size_t bytes;
  };

 public:
  /// Bytes from elsewhere that count towards the limit while it lasts. It may outlive the pool.
  using Charge = std::unique_ptr<Tally, Refund>;

  /// Smaller blocks come straight from `malloc`, and are charged for. Charges count as in use
  /// whenever a thread's add up to this much more.
  static constexpr std::size_t smallest_pooled = std::size_t{32} << 10;

  struct Options {
    /// The most bytes in use and idle together.
    std::size_t limit;
    /// The most bytes kept idle.
    std::size_t idle_limit;
  };

  explicit BufferPool(const Options& options);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// A pool that keeps nothing idle, for weights and for the application's own tensors.
  static BufferPool& uncached();

  /// These throw `out_of_memory` if the limit or the system refuses.
  BufferRef allocate(std::size_t bytes);
  Charge charge(std::size_t bytes);
  /// Gives idle blocks back to the system.
  void trim();

  std::size_t limit() const { return options_.limit; }
  std::size_t bytes_in_use();
  std::size_t most_bytes_in_use() const { return most_bytes_in_use_; }
  std::size_t bytes_idle() const { return bytes_idle_; }

 private:
  class PooledBuffer;

  struct Block {
    std::byte* data = nullptr;
    std::size_t size = 0;
    std::chrono::steady_clock::time_point idle_since{};
  };

  /// What one thread, or a few, have freed and charged. Threads thus seldom share a lock, and each
  /// gets back the blocks that are in its own cache.
  struct alignas(64) Shelf {
    Charge tally;
    ForkSafeMutex mutex;
    /// The most recently used is last.
    std::vector<Block> idle;
  };

  /// The calling thread's, or one of those after it.
  Shelf& shelf(std::size_t further = 0);
  /// Counts what a tally would have with `bytes` more.
  void count(Tally& tally, std::size_t bytes);
  /// Stops counting the charges that have been refunded. The caller holds `counting_`.
  void recount();
  /// A count that is out of date matters only at a new peak, or at the limit.
  bool would_peak(std::size_t bytes) const { return bytes_in_use_ + bytes > most_bytes_in_use_; }
  /// Counts so many more bytes as in use, unless that would pass the limit.
  bool try_to_use(std::size_t bytes);
  [[noreturn]] void refuse(std::size_t bytes) const;
  Block take(std::size_t bytes);
  std::optional<Block> take_idle(Shelf& from, std::size_t bytes);
  void put_back(Block block) noexcept;
  void unmap(const Block& block) noexcept;
  /// Gives up the oldest idle blocks until the rest are within `most`, and within the limit.
  void shed_idle_down_to(std::size_t most) noexcept;

  const Options options_;
  std::array<Shelf, 16> shelves_;
  ForkSafeMutex counting_;
  alignas(64) std::atomic<std::size_t> bytes_idle_ = 0;
  std::atomic<std::size_t> bytes_in_use_ = 0;
  std::atomic<std::size_t> most_bytes_in_use_ = 0;
};

}  // namespace troupe
