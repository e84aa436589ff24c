#pragma once

// Gathers and scatters slices. Each thread moves `bytes` of one.

#include "kernels/cuda/device/numbers.cuh"

namespace troupe::kernels::cuda::device {

template <class Index, int bytes, bool scatters>
void move_slices(const SliceArguments& arguments) {
  using Piece = Pack<uint8, bytes>;
  const Int thread = thread_number();
  if (thread >= arguments.threads) return;
  const Int slice = thread / arguments.threads_per_slice;
  const Int tuple = arguments.shares_indices ? slice % arguments.slices_per_batch : slice;
  Piece& own = static_cast<Piece*>(arguments.slices)[thread];

  Int picked = slice / arguments.slices_per_batch;
  for (Int axis = 0; axis < arguments.coordinates; ++axis) {
    Int index = static_cast<const Index*>(arguments.indices)[tuple * arguments.coordinates + axis];
    if (!resolve(index, arguments.lengths[axis], arguments.first_axis + axis, arguments.fault)) {
      if (!scatters) own = {};
      return;
    }
    picked = picked * arguments.lengths[axis] + index;
  }
  Piece& other = static_cast<Piece*>(
      arguments.whole)[picked * arguments.threads_per_slice + thread % arguments.threads_per_slice];
  (scatters ? other : own) = scatters ? own : other;
}

}  // namespace troupe::kernels::cuda::device
