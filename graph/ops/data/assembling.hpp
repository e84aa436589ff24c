#pragma once

#include <optional>

#include "graph/ir/inference.hpp"

namespace troupe::ir {

/// What a Pad adds to each axis of its input. A negative amount removes elements.
struct Padding {
  Shape before;
  Shape after;
};
std::optional<Padding> padding(const Inference& node);

}  // namespace troupe::ir
