#include "messaging/tensor/staging.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "messaging/tensor/buffer_pool.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"

namespace troupe {
namespace {

constexpr std::size_t least_staged_bytes = std::size_t{1} << 20;

/// The start of a block, of which a tensor can be the sole owner.
class StagedBuffer final : public Buffer {
 public:
  StagedBuffer(BufferRef block, std::size_t bytes)
      : Buffer(block->data(), bytes, Ownership::owned), block_(std::move(block)) {}

 private:
  BufferRef block_;
};

}  // namespace

Tensor Staging::take(DType dtype, const Shape& shape) {
  const std::size_t bytes = byte_size(dtype, shape.element_count());
  if (bytes < least_staged_bytes) return Tensor::uninitialized(dtype, shape);
  const std::scoped_lock lock(mutex_);
  if (!block_ || !block_.is_unique() || bytes > capacity_ || bytes < capacity_ / 4) {
    let_go();
    block_ = BufferPool::uncached().allocate(bytes);
    capacity_ = bytes;
  }
  used_ = bytes;
  return tensor_over(BufferRef(std::make_unique<StagedBuffer>(block_, bytes)), dtype, shape,
                     row_major(shape));
}

void Staging::let_go() noexcept {
  const BufferRef block = std::exchange(block_, {});
  if (!block || block.is_unique()) return;
  // A block of this size starts on a page.
  const auto page_size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t first = (used_ + page_size - 1) / page_size * page_size;
  const std::size_t last = capacity_ / page_size * page_size;
  if (first < last) madvise(block->data() + first, last - first, MADV_DONTNEED);
}

}  // namespace troupe
