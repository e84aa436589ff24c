#pragma once

#include "graph/ir/internal_ops.hpp"
#include "kernels/context.hpp"

namespace troupe::kernels::cuda {

/// `activation(product + bias + residual_scale * residual)`. Either tensor may be null.
struct Epilogue {
  Tensor bias{};
  Tensor residual{};
  ops::Activation activation{};
  float residual_scale = 1;

  bool is_empty() const {
    return !bias && !residual && activation.kind == ops::Activation::Kind::none;
  }

  /// Applies it in a pass of its own, where both tensors broadcast. It may overwrite `product`.
  Tensor apply(const Context& context, const Tensor& product) const;
};

}  // namespace troupe::kernels::cuda
