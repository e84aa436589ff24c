#pragma once

// Each thread keeps the last few small tensors that it let go of. The next one that it allocates
// mostly has the type of one of them, and making that would cost as much as a small kernel.

#include "messaging/tensor/buffer_pool.hpp"
#include "troupe/tensor.hpp"

namespace troupe::spares {

inline constexpr std::size_t most_bytes = 1024;

/// A tensor of this pool and type that nothing refers to, or null.
Tensor::Body* take(const BufferPool& pool, DType dtype, const Shape& shape) noexcept;

/// Keeps a tensor that nothing refers to any more, or deletes it.
void discard(Tensor::Body* body) noexcept;

// A thread also keeps the memory of such tensors, of any type. Requests that share a product make
// and free dozens at once, which is more than `malloc` has at hand.

/// It comes from `operator new`.
void* take_memory(std::size_t bytes);
void discard_memory(void* memory, std::size_t bytes) noexcept;

}  // namespace troupe::spares
