#pragma once

#include "graph/ir/dims.hpp"
#include "graph/ir/ir.hpp"
#include "kernels/context.hpp"
#include "kernels/cuda/device/arguments.hpp"
#include "troupe/ops/reduction.hpp"

namespace troupe::kernels::cuda {

/// Combines a formula of the elements along some axes. It reads them where they lie.
struct Fold {
  /// `x` is not empty. The result is contiguous, and has a dimension of 1 for each of `axes`.
  Tensor run(const Context& context, const Tensor& x, ir::AxisSet axes) const;

  device::Combine combine;
  /// Of the element `x0`, its row's `x1` from `given`, and, for a single axis, its position `x2`.
  std::string_view term;
  /// float32, float64 or int64, in which the terms are combined.
  DType total;
  DType result;
  /// Null, or like the result but in `total`.
  Tensor given{};
  std::int64_t divisor = 1;
};

/// Integers are compared as int64.
inline bool fits_int64(const ir::Node& node) { return node.inputs[0]->type.dtype != DType::uint64; }

/// The result has a dimension of 1 for each of `axes`.
Tensor reduce(const Context& context, ops::Reducer reducer, const Tensor& x, ir::AxisSet axes);

/// An order of axes that puts `axes` last, and the order that undoes it.
struct AxesLast {
  AxesLast(ir::AxisSet axes, std::size_t rank);
  AxesLast(std::size_t axis, std::size_t rank) : AxesLast(ir::AxisSet().set(axis), rank) {}

  Shape there;
  Shape back;
};

}  // namespace troupe::kernels::cuda
