#pragma once

#include <optional>
#include <vector>

#include "graph/ir/inference.hpp"
#include "troupe/ops/indexing.hpp"

namespace troupe::ir {

/// What a Resize does to one axis.
struct AxisResize {
  std::int64_t length;
  /// The scale is `to / from`. For a given size those are two lengths, which keeps positions exact.
  double to = 1;
  double from = 1;
  /// The region of interest, as fractions of the input.
  double start = 0;
  double end = 1;

  double scale() const { return to / from; }
  bool changes_nothing() const { return to == from && start == 0 && end == 1; }
};

/// Where an output position falls in the input. It takes one division, so a position that lies on a
/// pixel or halfway between two comes out exactly so.
struct SourcePosition {
  /// For an axis whose length was `input`.
  SourcePosition(ops::Resize::Coordinates mode, const AxisResize& axis, std::int64_t input);

  double operator()(std::int64_t at) const {
    const double place = origin + (static_cast<double>(at) + lead) * numerator / denominator;
    return (rounds_to_float32 ? static_cast<float>(place) : place) + offset;
  }
  /// How near to halfway between two pixels a position counts as being there.
  double tie_margin() const { return rounds_to_float32 ? 1e-6 : 0; }

  double origin = 0;
  double lead = 0;
  double numerator;
  double denominator;
  double offset = 0;
  /// A scale such as 0.1 was rounded to float32. Rounding the position too gives 10 for 1 / 0.1, as
  /// in ONNX Runtime and PyTorch, rather than a little less.
  bool rounds_to_float32 = false;
};

/// One for each axis of the input, if they are known yet.
std::optional<std::vector<AxisResize>> resizing(const Inference& node, const ops::Resize& op,
                                                const Shape& input);

}  // namespace troupe::ir
