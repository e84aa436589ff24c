#pragma once

// Gathers and scatters slices. Each thread takes a piece of one.

#include "kernels/cuda/device/numbers.cuh"

namespace troupe::kernels::cuda::device {

/// Which piece of the whole the thread's piece of a slice is. Negative if an index is out of range.
template <class Index>
Int piece_of_whole(const SliceArguments& arguments) {
  const Int slice = thread_number() / arguments.threads_per_slice;
  const Int tuple = arguments.shares_indices ? slice % arguments.slices_per_batch : slice;
  Int picked = slice / arguments.slices_per_batch;
  for (Int axis = 0; axis < arguments.coordinates; ++axis) {
    Int index = static_cast<const Index*>(arguments.indices)[tuple * arguments.coordinates + axis];
    if (!resolve(index, arguments.lengths[axis], arguments.first_axis + axis, arguments.fault)) {
      return -1;
    }
    picked = picked * arguments.lengths[axis] + index;
  }
  return picked * arguments.threads_per_slice + thread_number() % arguments.threads_per_slice;
}

template <class Index, int bytes, bool scatters>
void move_slices(const SliceArguments& arguments) {
  using Piece = Pack<uint8, bytes>;
  if (thread_number() >= arguments.threads) return;
  Piece& own = static_cast<Piece*>(arguments.slices)[thread_number()];
  Piece* const whole = static_cast<Piece*>(arguments.whole);
  const Int other = piece_of_whole<Index>(arguments);
  if (!scatters) own = other >= 0 ? whole[other] : Piece{};
  if (scatters && other >= 0) whole[other] = own;
}

/// A piece is one element.
template <class Index, class T>
void add_slices(const SliceArguments& arguments) {
  if (thread_number() >= arguments.threads) return;
  const Int other = piece_of_whole<Index>(arguments);
  if (other < 0) return;
  atomicAdd(static_cast<T*>(arguments.whole) + other,
            static_cast<const T*>(arguments.slices)[thread_number()]);
}

}  // namespace troupe::kernels::cuda::device
