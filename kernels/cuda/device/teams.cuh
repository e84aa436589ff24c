#pragma once

// A team is the threads that work on one result: a lone thread, a warp or a whole block.

#include "kernels/cuda/device/formulas.cuh"

namespace troupe::kernels::cuda::device {

/// Gives every thread of the team the combination of all their values. For a block it is also a
/// barrier.
template <int team, class T, class Combination>
T combine_across(T value, const Combination& combine) {
#pragma unroll
  for (int distance = (team < warp_size ? team : warp_size) / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if constexpr (team > warp_size) {
    constexpr int warps = team / warp_size;
    __shared__ T of_warps[warps];
    __syncthreads();  // An earlier call may still be reading them.
    if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = value;
    __syncthreads();
    value = combine_across<warps>(of_warps[threadIdx.x % warps], combine);
  }
  return value;
}

template <int team, class T>
T sum_across(T value) {
  return combine_across<team>(value, [](T a, T b) { return a + b; });
}

}  // namespace troupe::kernels::cuda::device
