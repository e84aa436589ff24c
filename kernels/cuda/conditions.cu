#include <algorithm>

#include "kernels/cuda/conditions.hpp"

namespace troupe::kernels::cuda {
namespace {

constexpr std::uint64_t stint_nanoseconds = 5'000'000;

__device__ std::uint64_t now() {
  std::uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__global__ void first_decision(Decision decision) {
  LoopCounters* const counters = decision.counters;
  if (counters != nullptr) counters->began = now();
  const bool has_room = counters == nullptr || counters->done < counters->allowed;
  cudaGraphSetConditional(decision.handle, *decision.condition && has_room);
}

__global__ void next_decision(Decision decision) {
  LoopCounters& counters = *decision.counters;
  ++counters.index;
  const bool has_room =
      ++counters.done < counters.allowed && now() - counters.began < stint_nanoseconds;
  cudaGraphSetConditional(decision.handle, *decision.condition && has_room);
}

template <class Piece>
__global__ void row_move(bool into_table, Piece* table, Piece* row, std::size_t length,
                         const LoopCounters* counters) {
  Piece* const place = table + counters->done * length;
  const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < length; at += threads) {
    (into_table ? place : row)[at] = (into_table ? row : place)[at];
  }
}

template <class Kernel, class... Arguments>
cudaError_t launch(cudaStream_t stream, unsigned blocks, unsigned threads, Kernel kernel,
                   Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = threads;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class Piece>
cudaError_t move_pieces(cudaStream_t stream, bool into_table, std::byte* table, std::byte* row,
                        std::size_t bytes, const LoopCounters* counters) {
  constexpr unsigned threads = 256;
  const std::size_t length = bytes / sizeof(Piece);
  return launch(stream, std::min<std::size_t>(length / threads + 1, 1024), threads, row_move<Piece>,
                into_table, reinterpret_cast<Piece*>(table), reinterpret_cast<Piece*>(row), length,
                counters);
}

}  // namespace

cudaError_t decide_first(cudaStream_t stream, Decision decision) {
  return launch(stream, 1, 1, first_decision, decision);
}

cudaError_t decide_again(cudaStream_t stream, Decision decision) {
  return launch(stream, 1, 1, next_decision, decision);
}

cudaError_t move_row(cudaStream_t stream, bool into_table, std::byte* table, std::byte* row,
                     std::size_t bytes, const LoopCounters* counters) {
  const std::size_t all =
      reinterpret_cast<std::size_t>(table) | reinterpret_cast<std::size_t>(row) | bytes;
  const auto move = all % sizeof(uint4) == 0 ? move_pieces<uint4> : move_pieces<unsigned char>;
  return move(stream, into_table, table, row, bytes, counters);
}

}  // namespace troupe::kernels::cuda
