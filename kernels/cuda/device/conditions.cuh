#pragma once

// The kernels that steer conditional nodes. Each has one thread.

#include "kernels/cuda/device/numbers.cuh"

namespace troupe::kernels::cuda::device {

/// Before the node.
inline void decide_first(const DecisionArguments& arguments) {
  LoopCounters* const counters = arguments.counters;
  if (counters != nullptr) counters->began = nanoseconds_now();
  const bool has_room = counters == nullptr || counters->done < counters->allowed;
  cudaGraphSetConditional(arguments.handle, *arguments.condition && has_room);
}

/// At the end of a loop's body. It counts the iteration.
inline void decide_again(const DecisionArguments& arguments) {
  constexpr uint64 stint_nanoseconds = 5'000'000;
  LoopCounters& counters = *arguments.counters;
  ++counters.index;
  const bool has_room =
      ++counters.done < counters.allowed && nanoseconds_now() - counters.began < stint_nanoseconds;
  cudaGraphSetConditional(arguments.handle, *arguments.condition && has_room);
}

}  // namespace troupe::kernels::cuda::device
