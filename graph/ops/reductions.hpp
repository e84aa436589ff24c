#pragma once

#include <optional>

#include "graph/dims.hpp"
#include "graph/inference.hpp"

namespace troupe::ir {

/// The axes that a Reduce node combines, if they are known yet.
std::optional<AxisSet> reduced_axes(const Inference& node, bool noop_with_empty_axes);

}  // namespace troupe::ir
