#include "messaging/tensor/spare_tensors.hpp"

#include <array>

#include "messaging/tensor/tensor_body.hpp"

namespace troupe::spares {
namespace {

constexpr std::size_t size_step = 256;
constexpr std::size_t size_classes = 64;
/// AddressSanitizer must see every block being freed.
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
constexpr std::size_t most_block_bytes = 0;
#else
constexpr std::size_t most_block_bytes = 1 << 20;
#endif

std::size_t class_of(std::size_t bytes) {
  return most_block_bytes > 0 ? (bytes - 1) / size_step : size_classes;
}
std::size_t bytes_of(std::size_t size_class) { return (size_class + 1) * size_step; }

void* pop(void*& list) { return std::exchange(list, *static_cast<void**>(list)); }

void destroy(Tensor::Body* body) noexcept {
  if (body == nullptr) return;
  std::destroy_at(body);
  discard_memory(body, sizeof *body);
}

/// It has no destructor, so other thread-local objects may use it in theirs.
struct Shelf {
  enum class State : std::uint8_t { unused, open, closed };

  std::array<Tensor::Body*, 4> bodies{};
  std::size_t oldest = 0;
  /// For each size, a list that runs through the first word of each block.
  std::array<void*, size_classes> blocks{};
  std::size_t block_bytes = 0;
  State state = State::unused;
};

constinit thread_local Shelf shelf;

void free_blocks(Shelf& own) noexcept {
  for (void*& list : own.blocks) {
    while (list != nullptr) ::operator delete(pop(list));
  }
  own.block_bytes = 0;
}

struct Closer {
  Closer() { shelf.state = Shelf::State::open; }
  Closer(const Closer&) = delete;
  Closer& operator=(const Closer&) = delete;
  ~Closer() {
    shelf.state = Shelf::State::closed;
    for (Tensor::Body*& body : shelf.bodies) destroy(std::exchange(body, nullptr));
    free_blocks(shelf);
  }
};

bool is_open(const Shelf& own) {
  if (own.state == Shelf::State::unused) {
    static thread_local const Closer closer;
  }
  return own.state == Shelf::State::open;
}

}  // namespace

Tensor::Body* take(const BufferPool& pool, DType dtype, const Shape& shape) noexcept {
  for (Tensor::Body*& body : shelf.bodies) {
    if (body != nullptr && body->spare_of == &pool && body->dtype == dtype &&
        body->shape == shape) {
      return std::exchange(body, nullptr);
    }
  }
  return nullptr;
}

void discard(Tensor::Body* body) noexcept {
  if (body->spare_of != nullptr && body->buffer.is_unique()) {
    if (Shelf& own = shelf; is_open(own)) {
      body->references.store(1, std::memory_order_relaxed);
      std::swap(body, own.bodies[own.oldest++ % own.bodies.size()]);
    }
  }
  destroy(body);
}

void* take_memory(std::size_t bytes) {
  const std::size_t size_class = class_of(bytes);
  if (size_class >= size_classes) return ::operator new(bytes);
  Shelf& own = shelf;
  if (own.blocks[size_class] == nullptr) return ::operator new(bytes_of(size_class));
  own.block_bytes -= bytes_of(size_class);
  return pop(own.blocks[size_class]);
}

void discard_memory(void* memory, std::size_t bytes) noexcept {
  const std::size_t size_class = class_of(bytes);
  Shelf& own = shelf;
  if (size_class >= size_classes || !is_open(own)) return ::operator delete(memory);
  // Sizes that are no longer in use must not keep the room for ever.
  if (own.block_bytes + bytes_of(size_class) > most_block_bytes) free_blocks(own);
  own.block_bytes += bytes_of(size_class);
  *static_cast<void**>(memory) = std::exchange(own.blocks[size_class], memory);
}

}  // namespace troupe::spares
