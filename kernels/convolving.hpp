#pragma once

#include "graph/ops/layers/window_geometry.hpp"

namespace troupe::kernels {

/// A convolution relates three tensors: the filters, the space that they cover, and the stops that
/// they make over it. Conv goes from the covered space to the stops, and ConvTranspose back. Each
/// gradient finds one of the three from the other two.
enum class Unknown : std::uint8_t { stops, covered, filters };

/// What the gradient of a convolution's input is.
inline Unknown input_of(const ops::Convolving& op) {
  return op.is_transposed ? Unknown::stops : Unknown::covered;
}

/// The shape of filters with their groups on an axis in front, unless there is only one group.
inline Shape grouped_filters(const Shape& filters, std::int64_t groups) {
  return groups == 1 ? filters : Shape{groups, filters[0] / groups}.concat(filters.slice(1));
}

struct ConvTensors {
  Tensor stops;
  Tensor covered;
  Tensor filters;

  static ConvTensors of(const ops::Convolving& op, const Tensor& x, const Tensor& filters,
                        const Tensor& y) {
    return op.is_transposed ? ConvTensors{x, y, filters} : ConvTensors{y, x, filters};
  }
};

}  // namespace troupe::kernels
