#pragma once

#include <memory>

#include "graph/ir/derived_constants.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Packs a constant input, which is `matrix` or its transpose, in as few bits as its file has.
/// Every node that reads the same stored weights in the same direction shares the result.
std::shared_ptr<const PanelMatrix> pack_as_stored(Blueprint& blueprint, std::size_t input,
                                                  const ir::StoredMatrix& matrix);

}  // namespace troupe::kernels::cpu
