#include "kernels/cpu/convolution/direct_convolution.hpp"

#include "kernels/copy.hpp"
#include "kernels/cpu/taps.hpp"

namespace troupe::kernels::cpu {

void convolve_directly(const Context& context, const ops::Convolving& op, ConvTensors tensors,
                       Unknown unknown) {
  for (Tensor* const tensor : {&tensors.stops, &tensors.covered, &tensors.filters}) {
    *tensor = contiguous(context, converted(context, *tensor, DType::float64));
  }
  const Shape& stops = tensors.stops.shape();
  const Shape& covered = tensors.covered.shape();
  // The filters are [stop channel, covered channel, kernel...] whichever way the data flows.
  const Shape& filters = tensors.filters.shape();
  const Taps taps(ir::conv_geometry(op, op.is_transposed ? stops : covered, filters),
                  stops.slice(2), covered.slice(2));
  const auto plane_of = [](const Tensor& tensor, std::int64_t number) {
    return data_of<double>(tensor) + number * tensor.shape().slice(2).element_count();
  };
  const std::int64_t stop_count = stops.slice(2).element_count();
  const std::int64_t per_group = filters[0] / op.conv.group;
  for (std::int64_t plane = 0; plane < stops[0] * stops[1]; ++plane) {
    double* const results = plane_of(tensors.stops, plane);
    for (std::int64_t other = 0; other < filters[1]; ++other) {
      double* const kernel = plane_of(tensors.filters, plane % stops[1] * filters[1] + other);
      double* const space = plane_of(tensors.covered, plane / per_group * filters[1] + other);
      for (std::int64_t stop = 0; stop < stop_count; ++stop) {
        taps.for_each(stop, [&](std::int64_t tap, std::int64_t position) {
          if (unknown == Unknown::stops) results[stop] += space[position] * kernel[tap];
          if (unknown == Unknown::covered) space[position] += results[stop] * kernel[tap];
          if (unknown == Unknown::filters) kernel[tap] += results[stop] * space[position];
        });
      }
    }
  }
}

}  // namespace troupe::kernels::cpu
