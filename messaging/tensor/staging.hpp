#pragma once

#include <mutex>

#include "messaging/tensor/buffer.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// Gives out tensors of which most are dropped before the next is needed, as weights are once they
/// are packed. The next then gets the same pages, which the system need not clear again. A tensor
/// may be kept too, and then takes no more memory than any other. Any thread may use it.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { let_go(); }

  /// As `Tensor::uninitialized`, for any dtype but strings.
  Tensor take(DType dtype, const Shape& shape);

 private:
  /// Leaves the block to its tensor, if that is kept, with no more pages than it needs.
  void let_go() noexcept;

  std::mutex mutex_;
  BufferRef block_;
  std::size_t capacity_ = 0;
  /// By the last tensor.
  std::size_t used_ = 0;
};

}  // namespace troupe
