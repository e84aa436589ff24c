#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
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
  std::size_t most_bytes_in_use() const;
  std::size_t bytes_idle() const;

 private:
  class PooledBuffer;

  struct Block {
    std::byte* data = nullptr;
    std::size_t size = 0;
  };

  /// Counts what a tally would have with `bytes` more.
  void count(Tally& tally, std::size_t bytes);
  /// Stops counting the charges that have been refunded.
  void recount();
  std::size_t room() const { return options_.limit - bytes_in_use_; }
  [[noreturn]] void refuse(std::size_t bytes) const;
  void note_use(std::size_t bytes);
  Block take(std::size_t bytes);
  void put_back(Block block) noexcept;
  void shed_idle_down_to(std::size_t bytes) noexcept;

  const Options options_;
  /// Threads keep their charges apart, so that they share no cache line and seldom take the mutex.
  std::array<Charge, 16> tallies_;
  mutable ForkSafeMutex mutex_;
  /// The most recently used, and so the likeliest to be in cache, is last.
  std::vector<Block> idle_;
  std::size_t bytes_idle_ = 0;
  std::size_t bytes_in_use_ = 0;
  std::size_t most_bytes_in_use_ = 0;
};

}  // namespace troupe
