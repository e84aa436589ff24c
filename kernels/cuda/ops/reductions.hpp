#pragma once

#include "graph/ir/dims.hpp"
#include "kernels/context.hpp"
#include "troupe/ops/reduction.hpp"

namespace troupe::kernels::cuda {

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
