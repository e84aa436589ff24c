#pragma once

// A formula over strided tensors of one shape. Each thread computes `width` neighbours.

#include "kernels/cuda/device/formulas.cuh"

namespace troupe::kernels::cuda::device {

template <class Index, int rank>
Index offset_in(const MapOperand& operand, const Index (&at)[rank]) {
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < rank; ++axis) {
    offset += at[axis] * static_cast<Index>(operand.strides[axis]);
  }
  return offset;
}

template <int number, class T, Access access>
struct Input {
  template <int width, class Index, int rank>
  static Pack<T, width> load(const MapArguments& arguments, const Index (&at)[rank]) {
    const MapOperand& operand = arguments.inputs[number];
    const Index offset = offset_in(operand, at);
    Pack<T, width> pack;
    if constexpr (access == Access::packed) {
      pack = *reinterpret_cast<const Pack<T, width>*>(static_cast<const T*>(operand.data) + offset);
    } else {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        T& value = pack.lanes[lane];
        if constexpr (access == Access::single) value = static_cast<const T*>(operand.data)[offset];
        if constexpr (access == Access::immediate) memcpy(&value, operand.immediate, sizeof(T));
        if constexpr (access == Access::position) value = offset + lane * operand.strides[0];
      }
    }
    return pack;
  }
};

template <class Target, int width, class Formula, class... Packs>
Pack<Target, width> evaluate(const Formula& formula, const Packs&... packs) {
  Pack<Target, width> result;
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    result.lanes[lane] = narrow<Target>(formula(widen(packs.lanes[lane])...));
  }
  return result;
}

/// `Index` holds every offset, and is 32 bits where it can be, since division is slow.
template <class Target, int rank, int width, class Index, class... Inputs, class Formula>
void map(const MapArguments& arguments, const Formula& formula) {
  Index rest = thread_number<Index>();
  if (rest >= arguments.threads) return;
  Index at[rank];
#pragma unroll
  for (int axis = 0; axis < rank - 1; ++axis) {
    const auto length = static_cast<Index>(arguments.lengths[axis]);
    at[axis] = rest % length;
    rest /= length;
  }
  at[rank - 1] = rest;
  at[0] *= width;

  Target* const target =
      static_cast<Target*>(arguments.target.data) + offset_in(arguments.target, at);
  *reinterpret_cast<Pack<Target, width>*>(target) =
      evaluate<Target, width>(formula, Inputs::template load<width>(arguments, at)...);
}

}  // namespace troupe::kernels::cuda::device
