// The gradients of pools, and those of filters that cuDNN declines. The arguments have the geometry
// of the forward pass, with `dy` in place of the weights, and the gradient to find as `y`.
#pragma once

#include "kernels/cuda/device/windows.cuh"

namespace troupe::kernels::cuda::device {

/// A thread takes an element of the input, and visits each window that covers it.
template <class T, bool averages, bool counts_padding>
void pool_gradient(const WindowArguments& arguments) {
  if (thread_number() >= arguments.threads) return;
  WindowArguments backwards = arguments;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    backwards.axes[axis].input = arguments.axes[axis].output;
    backwards.axes[axis].output = arguments.axes[axis].input;
  }
  const Int channels = arguments.input_channels;
  const Place place(backwards, channels);
  const auto read = [&](const void* data, Int pixel) {
    return widen(static_cast<const T*>(data)[pixel * channels + place.channel]);
  };
  const Int own = thread_number() / channels;
  Wide<T> sum = 0;
  for_each_tap<true>(backwards, place, [&](Int /*tap*/, Int stop) {
    const Place window(arguments, 1, stop);
    Int count = 0;
    Int winner = -1;
    for_each_tap<false>(arguments, window, [&](Int /*tap*/, Int pixel) {
      ++count;
      if (!averages && (winner < 0 || read(arguments.x, pixel) > read(arguments.x, winner)))
        winner = pixel;
    });
    if (counts_padding) count = padded_taps(arguments, window);
    if (averages || winner == own) sum += read(arguments.weights, stop) / (averages ? count : 1);
  });
  static_cast<T*>(arguments.y)[thread_number()] = narrow<T>(sum);
}

/// A thread takes an element of the filters, and visits each stop that they make.
template <class T>
void filter_gradient(const WindowArguments& arguments) {
  if (thread_number() >= arguments.threads) return;
  const Int inputs = arguments.input_channels / arguments.groups;
  Int filter = thread_number() / inputs;
  Int taps[3];
  Int stops = arguments.items;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    taps[axis] = filter % arguments.axes[axis].kernel;
    filter /= arguments.axes[axis].kernel;
    stops *= arguments.axes[axis].output;
  }
  const Int channel =
      filter / (arguments.output_channels / arguments.groups) * inputs + thread_number() % inputs;
  Wide<T> sum = 0;
  for (Int stop = 0; stop < stops; ++stop) {
    const Place place(arguments, 1, stop);
    Int pixel = place.item;
    for (int axis = 0; axis < 3 && pixel >= 0; ++axis) {
      const Int position =
          position_under<false>(arguments.axes[axis], place.pixel[axis], taps[axis]);
      pixel = position < 0 ? -1 : pixel * arguments.axes[axis].input + position;
    }
    if (pixel < 0) continue;
    sum +=
        widen(static_cast<const T*>(arguments.x)[pixel * arguments.input_channels + channel]) *
        widen(static_cast<const T*>(arguments.weights)[stop * arguments.output_channels + filter]);
  }
  static_cast<T*>(arguments.y)[thread_number()] = narrow<T>(sum);
}

}  // namespace troupe::kernels::cuda::device
