#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "troupe/device.hpp"

namespace troupe {

class BufferPool;
class Tensor;

/// A counted block of memory that tensors point into. Subclasses know how to give it back.
class Buffer {
 public:
  /// Whether Troupe may write to the memory, or only borrows it from the application. Only the code
  /// in "kernels/cache.hpp" writes to a `cache`.
  enum class Ownership : std::uint8_t { borrowed, owned, cache };

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  Device device() const { return device_; }
  bool is_owned() const { return ownership_ == Ownership::owned; }
  bool is_cache() const { return ownership_ == Ownership::cache; }

  /// The elements of a strided view of it in row-major order, if it keeps those, or else null.
  virtual const std::byte* in_order(const Tensor& /*view*/) const { return nullptr; }

 protected:
  Buffer(std::byte* data, std::size_t size, Ownership ownership, Device device = {})
      : data_(data), size_(size), device_(device), ownership_(ownership) {}

 private:
  friend class BufferRef;

  std::atomic<std::size_t> references_ = 1;
  std::byte* data_;
  std::size_t size_;
  Device device_;
  Ownership ownership_;
};

/// A counted reference. Unlike `shared_ptr::use_count`, `is_unique` also orders memory, so a sole
/// owner may overwrite what other threads have read.
class BufferRef {
 public:
  BufferRef() = default;
  explicit BufferRef(std::unique_ptr<Buffer> fresh) : buffer_(fresh.release()) {}
  BufferRef(const BufferRef& other) noexcept : buffer_(other.buffer_) {
    if (buffer_ != nullptr) buffer_->references_.fetch_add(1, std::memory_order_relaxed);
  }
  BufferRef(BufferRef&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  BufferRef& operator=(BufferRef other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~BufferRef() {
    if (buffer_ != nullptr) release();
  }

  explicit operator bool() const { return buffer_ != nullptr; }
  Buffer* operator->() const { return buffer_; }
  Buffer* get() const { return buffer_; }
  bool is_unique() const { return buffer_->references_.load(std::memory_order_acquire) == 1; }

 private:
  void release() noexcept;

  Buffer* buffer_ = nullptr;
};

/// A buffer over the application's memory, which holds `owner` while it lasts.
BufferRef borrow_buffer(const void* data, std::shared_ptr<const void> owner, Device device = {});

/// A buffer of `count` empty `std::string`s, for which `pool` is charged.
BufferRef string_buffer(BufferPool& pool, std::size_t count);

}  // namespace troupe
