// Stands in for the buffer pool, whose padding and mapped pages would hide an overrun from the
// sanitizer, and a huge allocation from libFuzzer.

#include "messaging/tensor/buffer_pool.hpp"
#include "tests/fuzz/harness.hpp"
#include "troupe/error.hpp"

namespace troupe {

class BufferPool::PooledBuffer final : public Buffer {
 public:
  explicit PooledBuffer(std::size_t size) : Buffer(new std::byte[size], size, Ownership::owned) {}
  ~PooledBuffer() override { delete[] data(); }
};

BufferPool::BufferPool(const Options& options) : options_(options) {}
BufferPool::~BufferPool() = default;

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one is not.
BufferPool::Charge BufferPool::charge(std::size_t /*bytes*/) { return {nullptr, {0}}; }
void BufferPool::Refund::operator()(Tally* /*tally*/) const noexcept {}

BufferPool& BufferPool::uncached() {
  static BufferPool pool({});
  return pool;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one is not.
BufferRef BufferPool::allocate(std::size_t bytes) {
  if (bytes > fuzz::memory_limit) throw Error(ErrorCode::out_of_memory, "over the limit");
  return BufferRef(std::make_unique<PooledBuffer>(bytes));
}

}  // namespace troupe
