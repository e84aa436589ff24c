#pragma once

#include <optional>
#include <vector>

#include "graph/inference.hpp"
#include "troupe/ops/indexing.hpp"

namespace troupe::ir {

/// What a Resize does to one axis.
struct AxisResize {
  std::int64_t length;
  double scale = 1;
  /// The region of interest, as fractions of the input.
  double start = 0;
  double end = 1;
};

/// One for each axis of the input, if they are known yet.
std::optional<std::vector<AxisResize>> resizing(const Inference& node, const ops::Resize& op,
                                                const Shape& input);

}  // namespace troupe::ir
