#pragma once

// Kernels for constant matrices that are stored as codes, or as 16 bits in a float32 model. The
// device holds them in that form, and once if a table and a product are tied.

#include "kernels/kernel.hpp"

namespace troupe::kernels::cuda {

/// Each is empty unless the node has such a matrix. This one takes MatMul, FusedMatMul, and a Gemm
/// that does no more than they do.
Kernel build_stored_product(Blueprint& blueprint);
Kernel build_stored_gather(Blueprint& blueprint);

}  // namespace troupe::kernels::cuda
