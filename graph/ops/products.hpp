#pragma once

#include "troupe/shape.hpp"

namespace troupe::ir {

/// The shape of NumPy's `a @ b`.
Shape matmul_shape(const Shape& a, const Shape& b);

}  // namespace troupe::ir
