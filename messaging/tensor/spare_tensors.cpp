#include "messaging/tensor/spare_tensors.hpp"

#include <array>

#include "messaging/tensor/tensor_body.hpp"

namespace troupe::spares {
namespace {

/// It has no destructor, so other thread-local objects may use it in theirs.
struct Shelf {
  enum class State : std::uint8_t { unused, open, closed };

  std::array<Tensor::Body*, 4> bodies{};
  std::size_t oldest = 0;
  State state = State::unused;
};

constinit thread_local Shelf shelf;

struct Closer {
  Closer() { shelf.state = Shelf::State::open; }
  Closer(const Closer&) = delete;
  Closer& operator=(const Closer&) = delete;
  ~Closer() {
    shelf.state = Shelf::State::closed;
    for (Tensor::Body*& body : shelf.bodies) delete std::exchange(body, nullptr);
  }
};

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
    Shelf& own = shelf;
    if (own.state == Shelf::State::unused) {
      static thread_local const Closer closer;
    }
    if (own.state == Shelf::State::open) {
      body->references.store(1, std::memory_order_relaxed);
      std::swap(body, own.bodies[own.oldest++ % own.bodies.size()]);
    }
  }
  delete body;
}

}  // namespace troupe::spares
