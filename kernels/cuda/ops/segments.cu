#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <limits>

#include "kernels/cuda/ops/segments.hpp"

namespace troupe::kernels::cuda {
namespace {

struct StartOfPiece {
  __host__ __device__ std::int64_t operator()(std::int64_t number) const {
    return number / pieces_per_row * length + number % pieces_per_row * piece;
  }
  std::int64_t length, piece, pieces_per_row;
};

struct RowOfElement {
  __host__ __device__ std::int64_t operator()(std::int64_t number) const { return number / length; }
  std::int64_t length;
};

/// `function(0)`, `function(1)`, ...
template <class Function>
auto series(Function function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0), function);
}

template <class T>
struct Combiner {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

  __host__ __device__ T operator()(T a, T b) const {
    if (combine == Combine::add) return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    if (combine == Combine::mul) return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
    return (combine == Combine::max ? a > b : a < b) || a != a ? a : b;
  }

  T identity() const {
    using Limits = std::numeric_limits<T>;
    if (combine == Combine::max) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
    if (combine == Combine::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return combine == Combine::mul ? 1 : 0;
  }

  Combine combine;
};

}  // namespace

template <class T>
cudaError_t reduce_pieces(Segments& segments, std::int64_t piece, Combine combine, const T* in,
                          T* out) {
  const std::int64_t pieces_per_row = (segments.length + piece - 1) / piece;
  const auto starts = series(StartOfPiece{segments.length, piece, pieces_per_row});
  const Combiner<T> combiner{combine};
  return cub::DeviceSegmentedReduce::Reduce(segments.workspace, segments.bytes, in, out,
                                            segments.rows * pieces_per_row, starts, starts + 1,
                                            combiner, combiner.identity(), segments.stream);
}

template cudaError_t reduce_pieces(Segments&, std::int64_t, Combine, const float*, float*);
template cudaError_t reduce_pieces(Segments&, std::int64_t, Combine, const double*, double*);
template cudaError_t reduce_pieces(Segments&, std::int64_t, Combine, const std::int64_t*,
                                   std::int64_t*);

template <class T>
cudaError_t scan_rows(Segments& segments, const T* in, T* out) {
  return cub::DeviceScan::InclusiveSumByKey(
      segments.workspace, segments.bytes, series(RowOfElement{segments.length}), in, out,
      segments.rows * segments.length, ::cuda::std::equal_to<>(), segments.stream);
}

template cudaError_t scan_rows(Segments&, const double*, double*);
template cudaError_t scan_rows(Segments&, const std::uint64_t*, std::uint64_t*);

cudaError_t sort_rows(Segments& segments, const std::int64_t* keys, std::int64_t* sorted_keys,
                      const std::int64_t* values, std::int64_t* sorted_values) {
  // DeviceSegmentedSort is often faster, but it waits for the device, and so cannot be recorded.
  const auto starts = series(StartOfPiece{segments.length, 0, 1});
  return cub::DeviceSegmentedRadixSort::SortPairs(
      segments.workspace, segments.bytes, keys, sorted_keys, values, sorted_values,
      static_cast<int>(segments.rows * segments.length), static_cast<int>(segments.rows), starts,
      starts + 1, 0, 64, segments.stream);
}

}  // namespace troupe::kernels::cuda
