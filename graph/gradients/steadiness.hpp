#pragma once

#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// What is sure to be the same about a value in every iteration of a loop.
enum class Steady : std::uint8_t { nothing, shape, value };

/// For each edge of a body, given that for each of its inputs. Any past those has a steady shape.
std::vector<Steady> steadiness(const Graph& body, const std::vector<Steady>& inputs);

/// For the inputs of a loop's body, given that for those of its node.
std::vector<Steady> steadiness_inside(const Node& loop, const std::vector<Steady>& inputs);

}  // namespace troupe::ir
