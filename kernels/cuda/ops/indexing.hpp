#pragma once

#include "kernels/context.hpp"

namespace troupe::kernels::cuda {

/// GatherElements, into `target`.
void gather_elements(const Context& context, const Tensor& data, const Tensor& indices,
                     std::size_t axis, const Tensor& target);

}  // namespace troupe::kernels::cuda
