#pragma once

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/stream.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cuda {

/// For a kernel of `device/windows.cuh` in which a thread computes `width` elements of `y`.
inline device::WindowArguments window_arguments(const ir::Geometry& geometry, const Tensor& x,
                                                const Tensor& y, int width = 1) {
  device::WindowArguments arguments{
      data_of(x), nullptr,      data_of(y), y.size() / width, x.shape()[1], y.shape()[1],
      1,          x.shape()[0], {}};
  const std::size_t rank = geometry.kernel.rank();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    arguments.axes[std::size(arguments.axes) - rank + axis] = {
        x.shape()[axis + 2],     y.shape()[axis + 2],      geometry.kernel[axis],
        geometry.strides[axis],  geometry.dilations[axis], geometry.pad_before[axis],
        geometry.pad_after[axis]};
  }
  return arguments;
}

/// For a kernel of `device/window_gradients.cuh`, in which a thread finds an element of `gradient`.
inline device::WindowArguments gradient_arguments(const ir::Geometry& geometry, const Tensor& x,
                                                  const Tensor& dy, const Tensor& gradient) {
  device::WindowArguments arguments = window_arguments(geometry, x, dy);
  arguments.weights = data_of(dy);
  arguments.y = data_of(gradient);
  arguments.threads = gradient.size();
  return arguments;
}

inline Tensor with_channels_last(const Context& context, const Tensor& tensor) {
  return in_layout(context, tensor, channels_last(tensor.shape()));
}

}  // namespace troupe::kernels::cuda
