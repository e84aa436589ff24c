#pragma once

// Elementwise operators as the text of formulas.

#include <span>
#include <string>
#include <typeindex>
#include <vector>

#include "graph/ir/internal_ops.hpp"

namespace troupe::kernels::cuda {

/// The operators that have a formula.
std::vector<std::type_index> operators_with_formulas();
bool has_formula(const ir::Op& op);

/// `operands` are names of variables, or "" for those left out. The formula gives `result`, or
/// float32 for a half.
std::string formula_of(const ir::Op& op, std::span<const std::string> operands, DType result);

}  // namespace troupe::kernels::cuda
