#include "messaging/tensor/buffer.hpp"

#include <string>
#include <vector>

#include "messaging/tensor/buffer_pool.hpp"

namespace troupe {
namespace {

class BorrowedBuffer final : public Buffer {
 public:
  BorrowedBuffer(const void* data, std::shared_ptr<const void> owner, Device device)
      : Buffer(static_cast<std::byte*>(const_cast<void*>(data)), 0, Ownership::borrowed, device),
        owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

class StringBuffer final : public Buffer {
 public:
  StringBuffer(std::vector<std::string> strings, BufferPool::Charge charge)
      : Buffer(reinterpret_cast<std::byte*>(strings.data()), strings.size() * sizeof(std::string),
               Ownership::owned),
        strings_(std::move(strings)),
        charge_(std::move(charge)) {}

 private:
  std::vector<std::string> strings_;
  BufferPool::Charge charge_;
};

}  // namespace

void BufferRef::release() noexcept {
  if (is_unique() || buffer_->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    delete buffer_;
  }
}

BufferRef borrow_buffer(const void* data, std::shared_ptr<const void> owner, Device device) {
  return BufferRef(std::make_unique<BorrowedBuffer>(data, std::move(owner), device));
}

BufferRef string_buffer(BufferPool& pool, std::size_t count) {
  BufferPool::Charge charge = pool.charge(count * sizeof(std::string));
  return BufferRef(
      std::make_unique<StringBuffer>(std::vector<std::string>(count), std::move(charge)));
}

}  // namespace troupe
