#pragma once

#include <optional>

#include "graph/ir/dims.hpp"
#include "graph/ir/inference.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::ir {

/// Which input axis each output axis of a Transpose is.
Shape permutation(const ops::Transpose& op, std::size_t rank);

/// What a Slice takes from each axis of its input.
struct Slicing {
  Shape starts;
  Shape steps;
  Shape lengths;
};
std::optional<Slicing> slicing(const Inference& node, const Shape& data);

}  // namespace troupe::ir
