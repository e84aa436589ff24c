#pragma once

#include <cstddef>
#include <memory>

#include "messaging/tensor/buffer.hpp"

namespace troupe::kernels {

/// Memory for one model's packed weights. A few rows read those as fast as memory allows, which is
/// a quarter faster from huge pages. Most matrices are smaller than such a page, so they share
/// blocks.
class WeightArena {
 public:
  /// Aligned as a tensor is. A block lasts as long as any buffer in it.
  BufferRef allocate(std::size_t bytes);

 private:
  std::shared_ptr<const BufferRef> block_;
  std::size_t used_ = 0;
  std::size_t total_ = 0;
};

}  // namespace troupe::kernels
