#pragma once

// What follows a convolution or a matrix product: `activation(product + residual)`.

#include "graph/ops/internal.hpp"
#include "kernels/call.hpp"

namespace troupe::kernels::cpu {

/// Applies the call's residual, if it has one, and `activation`, as passes of their own.
Tensor finish_product(const Call& call, Tensor product, const ops::Activation& activation);

/// The tensor for a primitive to write to. If there is a residual it holds that already, and is the
/// very same tensor where nobody else needs it.
Tensor product_destination(Call& call, const Strides& strides);

/// Applies an activation in place.
void activate(const ops::Activation& activation, std::span<float> values);
/// The same, on the device's threads.
void activate(const Context& context, const ops::Activation& activation, std::span<float> values);

}  // namespace troupe::kernels::cpu
