#pragma once

#include "graph/ir/internal_ops.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// A kernel that takes a quarter to a half of the multiplications, for a float32 3x3 convolution
/// with constant weights. Null if the node is of another kind, or would not gain.
Kernel build_winograd(Blueprint& blueprint, const ops::FusedConv& op);

}  // namespace troupe::kernels::cpu
