#pragma once

#include <span>
#include <vector>

#include "graph/custom/definition.hpp"

namespace troupe::ir {

struct CustomTypes {
  /// The arguments, and then the states.
  std::vector<Type> inputs;
  std::vector<Type> outputs;
};

/// Runs a custom operator's own inference on what is known of its inputs, which it may add to.
CustomTypes infer_custom(const CustomDefinition& definition, std::span<const Type> inputs);

}  // namespace troupe::ir
