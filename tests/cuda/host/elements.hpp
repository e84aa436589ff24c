#pragma once

// Elements of the types that cuBLASLt and cuDNN are given.

#include <library_types.h>

#include <cstddef>
#include <cstdint>

namespace troupe::test::host {

/// One of the floats, or `CUDA_R_32I`.
struct ElementType {
  std::size_t bytes() const;
  double read(const void* data, std::int64_t index) const;
  void write(void* data, std::int64_t index, double value) const;

  cudaDataType type;
};

}  // namespace troupe::test::host
