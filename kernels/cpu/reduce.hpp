#pragma once

#include "graph/ir/dims.hpp"
#include "kernels/context.hpp"
#include "kernels/cpu/formulas.hpp"

namespace troupe::kernels::cpu {

/// Combines the elements along `axes` with `add`, `mul`, `max` or `min`. The axes remain, with size
/// 1. Halves are combined pairwise, so rounding error grows only with the logarithm of the length.
Tensor reduce(const Context& context, Formula formula, Tensor x, ir::AxisSet axes);

Tensor mean(const Context& context, const Tensor& x, ir::AxisSet axes);

/// The root of the sum of the squares of floats, even if those overflow or underflow.
Tensor euclidean_norm(const Context& context, const Tensor& x, ir::AxisSet axes);

}  // namespace troupe::kernels::cpu
