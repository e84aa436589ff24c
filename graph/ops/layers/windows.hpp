#pragma once

#include "graph/ir/dims.hpp"
#include "graph/ir/inference.hpp"
#include "graph/ir/op_registry.hpp"
#include "graph/ops/layers/window_geometry.hpp"

namespace troupe::ir {

/// `filtered_shape` for the node's input `weights`, which a bias may follow.
template <class Convolution>
Shape conv_shape(const Convolution& op, const Inference& node, const Shape& data,
                 std::size_t weights) {
  const Shape shape = filtered_shape(op, data, node.shape(weights));
  if (!node.has(weights + 1)) return shape;
  node.require_rank(weights + 1, 1, 1);
  unify(node.shape(weights + 1)[0], shape[1], "the length of the bias and the output channels");
  return shape;
}

/// The same for a node whose first three inputs are the data, the filters and a bias.
template <class Convolution>
Shape conv_shape(const Convolution& op, const Inference& node) {
  return conv_shape(op, node, node.shape(0), 1);
}

/// Whether `kernel_shape` must be given.
enum class WindowSize : std::uint8_t { required, of_filters };
/// Declares the attributes of a window among an operator's defaults.
void declare_window(Declaration op, const ops::Window& window, WindowSize size);

/// Declares Conv's attributes for an operator that holds them in its member `conv`.
template <class Op>
Declaration with_conv_attributes(Declaration op) {
  const ops::Conv& conv = op.defaults<Op>().conv;
  declare_window(op, conv.window, WindowSize::of_filters);
  return op.attribute_at("group", &conv.group, "As for Conv.");
}

}  // namespace troupe::ir
