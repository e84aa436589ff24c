#include "kernels/weight_arena.hpp"

#include "messaging/tensor/buffer_pool.hpp"

namespace troupe::kernels {

BufferRef WeightArena::allocate(std::size_t bytes) {
  // Only the pages in use take memory, but the last of those may be nearly empty.
  constexpr std::size_t block_size = std::size_t{64} << 20;
  constexpr std::size_t least_total = std::size_t{8} << 20;
  constexpr std::size_t alignment = 64;
  total_ += bytes;
  if (total_ < least_total || bytes > block_size / 8) return BufferPool::uncached().allocate(bytes);
  if (!block_ || used_ + bytes > block_size) {
    block_ = std::make_shared<BufferRef>(BufferPool::uncached().allocate(block_size));
    used_ = 0;
  }
  BufferRef part = borrow_buffer((*block_)->data() + used_, block_);
  used_ += (bytes + alignment - 1) / alignment * alignment;
  return part;
}

}  // namespace troupe::kernels
