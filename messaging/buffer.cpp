#include "messaging/buffer.hpp"

#include <string>
#include <vector>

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
  explicit StringBuffer(std::vector<std::string> strings)
      : Buffer(reinterpret_cast<std::byte*>(strings.data()), strings.size() * sizeof(std::string),
               Ownership::owned),
        strings_(std::move(strings)) {}

 private:
  std::vector<std::string> strings_;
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

BufferRef string_buffer(std::size_t count) {
  return BufferRef(std::make_unique<StringBuffer>(std::vector<std::string>(count)));
}

}  // namespace troupe
