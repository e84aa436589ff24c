#pragma once

#include "graph/ir/gradient_ops.hpp"
#include "troupe/shape.hpp"

namespace troupe::ir {

/// A window with its defaults and automatic padding worked out. Each has one entry per spatial
/// axis.
struct Geometry {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pad_before;
  Shape pad_after;
  Shape output;

  /// How many input positions the dilated kernel spans.
  std::int64_t extent(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
};

/// In these, `input` and `weights` are whole shapes: [N, C, spatial...] and [M, C, kernel...].
Geometry conv_geometry(const ops::Conv& op, const Shape& input, const Shape& weights);
Geometry conv_geometry(const ops::ConvTranspose& op, const Shape& input, const Shape& weights);
Geometry conv_geometry(const ops::Convolving& op, const Shape& input, const Shape& weights);
Geometry pool_geometry(const ops::Window& window, bool ceil_mode, const Shape& input);

/// Checks a convolution's operands, and gives the shape of its result.
Shape filtered_shape(const ops::Conv& op, const Shape& input, const Shape& weights);
Shape filtered_shape(const ops::ConvTranspose& op, const Shape& input, const Shape& weights);

}  // namespace troupe::ir
