#pragma once

#include "kernels/cuda/epilogue.hpp"

namespace troupe::kernels::cuda {

/// NumPy's `scale * a @ b` for floats of any strides, on cuBLASLt, which applies as much of the
/// epilogue as it can. The bias has an element for each column. The result is contiguous.
Tensor multiply(const Context& context, const Tensor& a, const Tensor& b, Epilogue epilogue = {},
                float scale = 1);

/// The view with the last two axes swapped.
Tensor flipped(const Tensor& matrices);

}  // namespace troupe::kernels::cuda
