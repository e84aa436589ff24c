#include "actors/imperative/slabs.hpp"

#include <array>
#include <atomic>

namespace troupe::actors {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t slab_bytes = 16 << 10;
/// Before each object lies the address of its slab.
constexpr std::size_t header = alignof(std::max_align_t);

}  // namespace

struct Slabs::Slab {
  explicit Slab(std::size_t count) : places(count) {}

  void give_back(std::size_t count) noexcept {
    if (places.fetch_sub(count, std::memory_order_acq_rel) == count) delete this;
  }

  /// Those that are in use, or are yet to be.
  std::atomic<std::size_t> places;
  alignas(cache_line) std::array<std::byte, slab_bytes> memory;
};

Slabs::Slabs(std::size_t object_size)
    : stride_((header + object_size + cache_line - 1) / cache_line * cache_line) {}

Slabs::~Slabs() {
  if (room_ > 0) current_->give_back(room_);
}

void* Slabs::allocate() {
  const std::size_t capacity = slab_bytes / stride_;
  if (room_ == 0) {
    current_ = new Slab(capacity);
    room_ = capacity;
  }
  std::byte* const place = &current_->memory[(capacity - room_--) * stride_];
  *reinterpret_cast<Slab**>(place) = current_;
  return place + header;
}

void Slabs::free(void* object) noexcept {
  (*reinterpret_cast<Slab**>(static_cast<std::byte*>(object) - header))->give_back(1);
}

}  // namespace troupe::actors
