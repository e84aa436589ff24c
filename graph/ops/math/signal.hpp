#pragma once

#include "graph/ir/inference.hpp"

namespace troupe::ir {

struct Transform {
  std::size_t axis;
  /// Of the whole signal. It may be dynamic.
  std::int64_t length;
};

/// For a DFT, if its axis is known.
std::optional<Transform> transform_of(const Inference& node);

}  // namespace troupe::ir
