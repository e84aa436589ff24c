#pragma once

#include "graph/ir/internal_ops.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Winograd's algorithm takes a quarter to a half of the multiplications, for a float32 3x3
/// convolution with constant weights. This is the side of its tiles of outputs, or 0 if the node is
/// of another kind or would not gain.
std::int64_t winograd_tile(const Blueprint& blueprint, const ops::Conv& op);

/// Null if a weight is NaN or infinite.
Kernel build_winograd(Blueprint& blueprint, const ops::FusedConv& op, std::int64_t tile);

}  // namespace troupe::kernels::cpu
