#pragma once

#include <memory>
#include <optional>

#include "graph/ir/internal_ops.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// For a node that has the inputs of a FusedMatMul. There is none if its calls differ in more than
/// their rows and residuals. `in_bytes` is as for `PanelMatrix::multiply`.
std::optional<JointKernel> joint_product(const Blueprint& blueprint,
                                         std::shared_ptr<const PanelMatrix> weights,
                                         const ops::Activation& activation, bool in_bytes);

}  // namespace troupe::kernels::cpu
