#pragma once

#include "kernels/context.hpp"

namespace troupe::kernels::cuda {

struct SoftmaxForm {
  bool logarithmic = false;
  /// Whether a row that would be NaN is zeros.
  bool nan_as_zero = false;
};

/// Along the last axis.
Tensor softmax(const Context& context, const Tensor& x, SoftmaxForm form);

}  // namespace troupe::kernels::cuda
