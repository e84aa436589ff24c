#include <algorithm>
#include <cmath>

#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "troupe/ops/vision.hpp"

namespace troupe::kernels::cpu {
namespace {

using ops::GridSample;

struct Sample {
  std::int64_t place;
  double weight;
};
using Samples = std::vector<Sample>;

/// The pixel that a whole position stands for, or -1 for a zero.
std::int64_t pixel_at(const GridSample& op, double position, double length) {
  if (op.padding_mode == GridSample::Padding::zeros && (position < 0 || position >= length))
    return -1;
  if (op.padding_mode == GridSample::Padding::reflection && length > 1) {
    const double low = op.align_corners ? 0 : -0.5;
    position = low + std::abs(std::remainder(position - low, 2 * (length - 1 - 2 * low)));
  }
  return static_cast<std::int64_t>(std::clamp(position, 0.0, length - 1));
}

double weight_at(GridSample::Mode mode, double distance) {
  if (mode == GridSample::Mode::nearest) return 1;
  if (mode == GridSample::Mode::linear) return 1 - distance;
  constexpr double a = -0.75;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

/// Extends the samples of the outer axes by one more axis.
void add_axis(const GridSample& op, double coordinate, std::int64_t pixels, const Samples& outer,
              Samples& all) {
  const auto length = static_cast<double>(pixels);
  const double position =
      op.align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  const int count = op.mode == GridSample::Mode::nearest  ? 1
                    : op.mode == GridSample::Mode::linear ? 2
                                                          : 4;
  const double first =
      count == 1 ? std::nearbyint(position) : std::floor(position) - (count == 4 ? 1 : 0);
  all.clear();
  for (int tap = 0; tap < count && std::isfinite(position); ++tap) {
    const std::int64_t pixel = pixel_at(op, first + tap, length);
    if (pixel < 0) continue;
    const double weight = weight_at(op.mode, std::abs(first + tap - position));
    for (const Sample& each : outer)
      all.push_back({each.place * pixels + pixel, each.weight * weight});
  }
}

template <class T>
void sample_points(const GridSample& op, const Tensor& x, const Tensor& grid, const Tensor& y,
                   std::int64_t first, std::int64_t last) {
  const Shape space = x.shape().slice(2);
  const std::int64_t channels = x.shape()[1];
  const std::int64_t pixels = space.element_count();
  const std::int64_t points = y.shape().slice(2).element_count();
  Samples samples;
  Samples next;
  for (std::int64_t point = first; point < last; ++point) {
    samples = {{0, 1}};
    const double* coordinate = data_of<double>(grid) + (point + 1) * space.rank();
    for (const std::int64_t length : space) {
      add_axis(op, *--coordinate, length, samples, next);
      samples.swap(next);
    }
    for (std::int64_t plane = point / points * channels; plane < (point / points + 1) * channels;
         ++plane) {
      double sum = 0;
      for (const auto [place, weight] : samples)
        sum += weight * data_of<T>(x)[plane * pixels + place];
      data_of<T>(y)[plane * points + point % points] = static_cast<T>(sum);
    }
  }
}

void sample_grid(Call& call) {
  const Context& context = call.context();
  const Tensor x =
      converted(context, call.input(0),
                call.output_dtype() == DType::float32 ? DType::float32 : DType::float64);
  const Tensor grid = converted(context, call.input(1), DType::float64);
  const Tensor y = context.allocate(x.dtype(), call.output_shape());
  const auto sample = x.dtype() == DType::float32 ? sample_points<float> : sample_points<double>;
  context.for_ranges(y.size() / y.shape()[1], 100 + 16 * y.shape()[1],
                     [&](std::int64_t first, std::int64_t last) {
                       sample(call.op<GridSample>(), x, grid, y, first, last);
                     });
  call.set_output(0, y);
}

}  // namespace

void add_grid_sample_kernel(KernelRegistry& registry) { registry.add<GridSample>(sample_grid); }

}  // namespace troupe::kernels::cpu
