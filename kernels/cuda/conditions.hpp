#pragma once

// The kernels that steer conditional nodes. Each is launched into a stream that is being captured.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace troupe::kernels::cuda {

/// Laid out as `Capture::Counter` says.
struct LoopCounters {
  std::int64_t index;
  std::int64_t done;
  std::int64_t allowed;
  std::uint64_t began;
};

/// Passes a boolean on to a conditional node.
struct Decision {
  cudaGraphConditionalHandle handle;
  const bool* condition;
  /// Null for a branch.
  LoopCounters* counters;
};

/// Before the node.
cudaError_t decide_first(cudaStream_t stream, Decision decision);
/// At the end of a loop's body. It counts the iteration.
cudaError_t decide_again(cudaStream_t stream, Decision decision);

/// Copies `bytes` between `row` and row `done` of `table`.
cudaError_t move_row(cudaStream_t stream, bool into_table, std::byte* table, std::byte* row,
                     std::size_t bytes, const LoopCounters* counters);

}  // namespace troupe::kernels::cuda
