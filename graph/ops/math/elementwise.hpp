#pragma once

#include "graph/ops/family.hpp"

namespace troupe::ir {

inline constexpr Traits elementwise_traits{
    .elementwise = true, .strided = true, .keeps_layout = true};

Declaration unary(Declaration op, DTypeSet accepted = dtypes::floats,
                  const DTypeRule& result = like(0));

/// The input of a function of one tensor, its output, and the gradient of that.
struct Slope {
  Term x;
  Term y;
  Term dy;
};

inline Slope slope_at(const Backward& node) {
  return {node.input(), node.output(), node.gradient()};
}

/// The gradient rule that applies a formula to them.
GradientRule by_formula(Term (*formula)(Slope));

}  // namespace troupe::ir
