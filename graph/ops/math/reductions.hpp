#pragma once

#include <optional>

#include "graph/ir/dims.hpp"
#include "graph/ir/inference.hpp"
#include "troupe/ops/reduction.hpp"

namespace troupe::ir {

/// The axes that a Reduce node combines, if they are known yet.
std::optional<AxisSet> reduced_axes(const Inference& node, bool noop_with_empty_axes);
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdims = true);

/// The axes of `x` that SumTo adds up.
AxisSet summed_axes(const Shape& x, const Shape& target);

/// That of a node's first input, which it reduces like this. `axes` may be null.
Term reduction_gradient(const Backward& node, ops::Reducer reducer, Term axes, bool keepdims = true,
                        bool noop_with_empty_axes = false);

}  // namespace troupe::ir
