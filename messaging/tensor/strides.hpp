#pragma once

#include <optional>

#include "troupe/shape.hpp"

namespace troupe {

/// Axis numbers, outermost in memory first.
using AxisOrder = Shape;

Strides row_major(const Shape& shape);

/// Strides with no gaps that lay the axes out in `order`.
Strides strides_in_order(const Shape& shape, const AxisOrder& order);

/// For [N, C, spatial...], the strides that put C innermost.
Strides channels_last(const Shape& shape);

/// The axes from the largest stride to the smallest.
AxisOrder memory_order(const Strides& strides);

/// Whether both sets of strides give every element of `shape` the same place.
bool same_layout(const Shape& shape, const Strides& a, const Strides& b);

/// Whether the elements fill one block with no gaps or repeats, in whatever order of axes.
bool is_dense(const Shape& shape, const Strides& strides);

/// The strides that read a tensor as if it had been broadcast to `target`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);

/// The strides that present the same elements under `target`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides,
                                        const Shape& target);

/// `dims[order[0]], dims[order[1]], ...`
Shape permuted(const Shape& dims, const AxisOrder& order);

}  // namespace troupe
