#include "kernels/cuda/libraries.hpp"

#include <algorithm>
#include <array>

#include "support/fail.hpp"

namespace troupe::kernels::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next to ask, such as CUB or the application, would take it for its
                       // own.
  constexpr std::array fatal{cudaErrorAssert,
                             cudaErrorContained,
                             cudaErrorContextIsDestroyed,
                             cudaErrorCudartUnloading,
                             cudaErrorECCUncorrectable,
                             cudaErrorExternalDevice,
                             cudaErrorHardwareStackError,
                             cudaErrorIllegalAddress,
                             cudaErrorIllegalInstruction,
                             cudaErrorInvalidAddressSpace,
                             cudaErrorInvalidPc,
                             cudaErrorLaunchFailure,
                             cudaErrorLaunchTimeout,
                             cudaErrorMisalignedAddress,
                             cudaErrorMpsClientTerminated,
                             cudaErrorNvlinkUncorrectable,
                             cudaErrorTensorMemoryLeak};
  if (std::ranges::count(fatal, status) > 0) {
    fail(ErrorCode::device_lost, "the device is lost, and this process cannot use it again: {}",
         cudaGetErrorString(status));
  }
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::internal,
       "CUDA failed: {}", cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::out_of_memory : ErrorCode::internal,
       "cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? ErrorCode::out_of_memory
                                                                      : ErrorCode::internal,
       "cuDNN failed: {}", cudnnGetErrorString(status));
}

}  // namespace troupe::kernels::cuda
