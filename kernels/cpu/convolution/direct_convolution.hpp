#pragma once

#include "kernels/context.hpp"
#include "kernels/convolving.hpp"

namespace troupe::kernels::cpu {

/// The definition, as loops in float64, for what oneDNN lacks. It adds to the unknown tensor, which
/// is contiguous and of that dtype.
void convolve_directly(const Context& context, const ops::Convolving& op, ConvTensors tensors,
                       Unknown unknown);

}  // namespace troupe::kernels::cpu
