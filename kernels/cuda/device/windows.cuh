#pragma once

// Pools, and the convolutions that cuDNN declines. A thread computes one place of the output.

#include "kernels/cuda/device/formulas.cuh"

namespace troupe::kernels::cuda::device {

/// A place in the output, by default the thread's. `channels` places share a pixel.
struct Place {
  Place(const WindowArguments& arguments, Int channels, Int number = thread_number())
      : item(number / channels), channel(number % channels) {
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      pixel[axis] = item % arguments.axes[axis].output;
      item /= arguments.axes[axis].output;
    }
  }

  Int item;
  Int channel;
  Int pixel[3];
};

/// The input position that a tap reads. Negative if it reads none.
template <bool transposed>
Int position_under(const WindowAxis& axis, Int output, Int tap) {
  Int position = output * axis.stride - axis.pad_before + tap * axis.dilation;
  if (transposed) {
    const Int spread = output + axis.pad_before - tap * axis.dilation;
    position = spread % axis.stride == 0 ? spread / axis.stride : -1;
  }
  return position < axis.input ? position : -1;
}

/// Calls `body(number of the tap, number of the input pixel)` for each tap that is not padding.
template <bool transposed, class Body>
void for_each_tap(const WindowArguments& arguments, const Place& place, const Body& body) {
  const WindowAxis& d = arguments.axes[0];
  const WindowAxis& h = arguments.axes[1];
  const WindowAxis& w = arguments.axes[2];
  for (Int i = 0; i < d.kernel; ++i) {
    const Int z = position_under<transposed>(d, place.pixel[0], i);
    for (Int j = 0; j < h.kernel && z >= 0; ++j) {
      const Int y = position_under<transposed>(h, place.pixel[1], j);
      for (Int k = 0; k < w.kernel && y >= 0; ++k) {
        const Int x = position_under<transposed>(w, place.pixel[2], k);
        if (x < 0) continue;
        body((i * h.kernel + j) * w.kernel + k,
             ((place.item * d.input + z) * h.input + y) * w.input + x);
      }
    }
  }
}

/// How many taps there are, with the padding but without what only `ceil_mode` adds to it.
inline Int padded_taps(const WindowArguments& arguments, const Place& place) {
  Int count = 1;
#pragma unroll
  for (int index = 0; index < 3; ++index) {
    const WindowAxis& axis = arguments.axes[index];
    const Int room =
        axis.pad_before + axis.input + axis.pad_after - place.pixel[index] * axis.stride;
    count *= minimum(axis.kernel, (room + axis.dilation - 1) / axis.dilation);
  }
  return count;
}

template <class T, int width, bool averages, bool counts_padding>
void pool(const WindowArguments& arguments) {
  if (thread_number() >= arguments.threads) return;
  const Int packs = arguments.input_channels / width;
  const Place place(arguments, packs);
  Wide<T> values[width];
#pragma unroll
  for (Wide<T>& value : values) value = averages ? 0 : narrow<Wide<T>>(-infinity<float>());
  Int count = 0;
  for_each_tap<false>(arguments, place, [&](Int /*tap*/, Int pixel) {
    const auto pack =
        static_cast<const Pack<T, width>*>(arguments.x)[pixel * packs + place.channel];
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      const Wide<T> x = widen(pack.lanes[lane]);
      values[lane] = averages ? values[lane] + x : maximum(values[lane], x);
    }
    ++count;
  });

  if (counts_padding) count = padded_taps(arguments, place);
  Pack<T, width> result;
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    result.lanes[lane] = narrow<T>(averages ? values[lane] / count : values[lane]);
  }
  static_cast<Pack<T, width>*>(arguments.y)[thread_number()] = result;
}

template <class T, bool transposed>
void convolve(const WindowArguments& arguments) {
  if (thread_number() >= arguments.threads) return;
  const Place place(arguments, arguments.output_channels);
  const Int inputs = arguments.input_channels / arguments.groups;
  const Int outputs = arguments.output_channels / arguments.groups;
  const Int first_input = place.channel / outputs * inputs;
  const Int taps = arguments.axes[0].kernel * arguments.axes[1].kernel * arguments.axes[2].kernel;
  Wide<T> sum = 0;
  for_each_tap<transposed>(arguments, place, [&](Int tap, Int pixel) {
    const T* const x = static_cast<const T*>(arguments.x) + pixel * arguments.input_channels;
    for (Int input = 0; input < inputs; ++input) {
      const Int weight =
          transposed ? ((first_input + input) * taps + tap) * outputs + place.channel % outputs
                     : (place.channel * taps + tap) * inputs + input;
      sum +=
          widen(x[first_input + input]) * widen(static_cast<const T*>(arguments.weights)[weight]);
    }
  });
  static_cast<T*>(arguments.y)[thread_number()] = narrow<T>(sum);
}

}  // namespace troupe::kernels::cuda::device
