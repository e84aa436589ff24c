#include "messaging/buffer.hpp"

#include <string>

namespace troupe {
namespace {

class BorrowedBuffer final : public Buffer {
 public:
  BorrowedBuffer(const void* data, std::shared_ptr<const void> owner)
      : Buffer(static_cast<std::byte*>(const_cast<void*>(data)), 0, Ownership::borrowed),
        owner_(std::move(owner)) {}

  ~BorrowedBuffer() override {
    for (const auto& event : unfinished_events()) event->wait();
  }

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

void Buffer::add_use(std::shared_ptr<const Event> event) {
  const std::scoped_lock lock(uses_mutex_);
  std::erase_if(uses_, [](const auto& use) { return use->done(); });
  uses_.push_back(std::move(event));
}

Events Buffer::unfinished_events() {
  if (ready_) uses_.push_back(std::move(ready_));
  std::erase_if(uses_, [](const auto& use) { return use->done(); });
  return std::move(uses_);
}

void BufferRef::release() noexcept {
  if (is_unique() || buffer_->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    delete buffer_;
  }
}

BufferRef borrow_buffer(const void* data, std::shared_ptr<const void> owner) {
  return BufferRef(std::make_unique<BorrowedBuffer>(data, std::move(owner)));
}

BufferRef string_buffer(std::size_t count) {
  return BufferRef(std::make_unique<StringBuffer>(std::vector<std::string>(count)));
}

}  // namespace troupe
