#pragma once

#include "kernels/simd/formula.hpp"

namespace troupe::kernels::cpu {

/// The function for operands of `dtype`: a vector one if there is one, or else a scalar one. Throws
/// `unsupported` if there is neither.
RowFunction row_function(Formula formula, DType dtype);

}  // namespace troupe::kernels::cpu
