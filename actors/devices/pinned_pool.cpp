#include "actors/devices/pinned_pool.hpp"

#include <algorithm>
#include <bit>

namespace troupe::actors {

/// It keeps its node of the map, so that going back cannot fail.
class PinnedPool::PinnedBuffer final : public Buffer {
 public:
  PinnedBuffer(PinnedPool& pool, std::size_t bytes) : PinnedBuffer(pool, pool.take(bytes)) {}

  ~PinnedBuffer() override {
    const std::scoped_lock lock(pool_.mutex_);
    pool_.idle_.insert(std::move(block_));
  }

 private:
  PinnedBuffer(PinnedPool& pool, Blocks::node_type block)
      : Buffer(block.mapped(), block.key(), Ownership::owned),
        pool_(pool),
        block_(std::move(block)) {}

  PinnedPool& pool_;
  Blocks::node_type block_;
};

BufferRef PinnedPool::allocate(std::size_t bytes) {
  return BufferRef(std::make_unique<PinnedBuffer>(*this, bytes));
}

PinnedPool::Blocks::node_type PinnedPool::take(std::size_t bytes) {
  // Sizes go up by quarters, so that tensors of nearly the same size share blocks.
  const std::size_t step = std::max<std::size_t>(256, std::bit_floor(bytes) / 4);
  const std::size_t size = (bytes + step - 1) / step * step;
  {
    const std::scoped_lock lock(mutex_);
    const auto fit = idle_.lower_bound(size);
    if (fit != idle_.end() && fit->first <= 2 * size) return idle_.extract(fit);
  }
  Blocks::node_type block = Blocks{{size, nullptr}}.extract(size);
  block.mapped() = accelerator_.pin(size);
  return block;
}

void PinnedPool::trim() noexcept {
  std::unique_lock lock(mutex_);
  const Blocks blocks = std::exchange(idle_, {});
  lock.unlock();
  for (const auto& [size, memory] : blocks) accelerator_.unpin(memory);
}

}  // namespace troupe::actors
