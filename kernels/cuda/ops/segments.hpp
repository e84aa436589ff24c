#pragma once

// CUB's algorithms over the contiguous rows of a matrix. They are slow to compile, so there are few
// instantiations, and callers map their elements to those types first.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace troupe::kernels::cuda {

/// With no `workspace`, an algorithm only says how many `bytes` of one it needs.
struct Segments {
  std::int64_t rows;
  std::int64_t length;
  cudaStream_t stream;
  void* workspace = nullptr;
  std::size_t bytes = 0;
};

/// NaN wins a `max` or a `min`, and integers wrap around.
enum class Combine : std::uint8_t { add, mul, max, min };

/// Combines each `piece` elements of a row, and what is left at its end. For float, double and
/// int64.
template <class T>
cudaError_t reduce_pieces(Segments& segments, std::int64_t piece, Combine combine, const T* in,
                          T* out);

/// Inclusive sums. For double and uint64.
template <class T>
cudaError_t scan_rows(Segments& segments, const T* in, T* out);

/// Sorts `values` by ascending keys, and keeps ties in order. There are fewer than 2³¹ of them.
cudaError_t sort_rows(Segments& segments, const std::int64_t* keys, std::int64_t* sorted_keys,
                      const std::int64_t* values, std::int64_t* sorted_values);

}  // namespace troupe::kernels::cuda
