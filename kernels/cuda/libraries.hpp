#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <optional>
#include <string>

#include "support/lru_cache.hpp"

namespace troupe::kernels::cuda {

class CudnnPlans;

/// What cuBLASLt has advised for each product, which may be nothing.
using BlasAlgorithms = LruCache<std::string, std::optional<cublasLtMatmulHeuristicResult_t>>;

/// The handles for one stream.
class Libraries {
 public:
  virtual ~Libraries() = default;

  virtual cudaStream_t stream() const = 0;
  virtual cublasLtHandle_t blas() const = 0;
  virtual BlasAlgorithms& blas_algorithms() = 0;
  virtual cudnnHandle_t cudnn() = 0;
  virtual CudnnPlans& cudnn_plans() const = 0;
};

// Each throws unless the call succeeded. An error that has spoilt the context is `device_lost`.
void check(cudaError_t status);
void check(cublasStatus_t status);
void check(cudnnStatus_t status);

}  // namespace troupe::kernels::cuda
