#include "kernels/cpu/convolution/winograd_outliers.hpp"

#include <algorithm>
#include <limits>

#include "kernels/simd/lines.hpp"

namespace troupe::kernels::cpu {
namespace {

/// The magnitudes of some windows or pixels.
class Spread {
 public:
  /// Where all is zero there is no scale to go by, so the error is held to that of values near 1.
  void add(float peak) {
    least_ = std::min(least_, peak == 0 ? 1 : peak);
    most_ = std::max(most_, peak);
  }
  /// The algorithm's error is about 1e-6 of the largest value, and its sums must not overflow.
  bool is_narrow() const { return most_ <= 64 * least_ && most_ < 1e30F; }

 private:
  float least_ = std::numeric_limits<float>::infinity();
  float most_ = 0;
};

/// For the output at `row` and `column`, given the peak of each pixel of its image.
float window_peak(const simd::WinogradProblem& problem, const float* peaks, std::int64_t row,
                  std::int64_t column) {
  const std::int64_t top = row - problem.pad_top;
  const std::int64_t left = column - problem.pad_left;
  float peak = 0;
  for (std::int64_t y = std::max<std::int64_t>(top, 0); y < std::min(top + 3, problem.input.height);
       ++y) {
    for (std::int64_t x = std::max<std::int64_t>(left, 0);
         x < std::min(left + 3, problem.input.width); ++x)
      peak = std::max(peak, peaks[y * problem.input.width + x]);
  }
  return peak;
}

bool has_outlier(const simd::WinogradProblem& problem, const float* peaks, std::int64_t top,
                 std::int64_t left) {
  Spread windows;
  for (std::int64_t row = top; row < std::min(top + problem.tile, problem.output.height); ++row) {
    for (std::int64_t column = left; column < std::min(left + problem.tile, problem.output.width);
         ++column)
      windows.add(window_peak(problem, peaks, row, column));
  }
  return !windows.is_narrow();
}

}  // namespace

std::vector<std::uint8_t> tiles_with_outliers(const Context& context,
                                              const simd::WinogradProblem& problem,
                                              std::int64_t images) {
  const std::int64_t channels = problem.input.channels;
  const std::int64_t pixels = problem.input.height * problem.input.width;
  const Tensor room = context.allocate(DType::float32, {images, pixels});
  auto* const peaks = data_of<float>(room);
  context.for_ranges(room.size(), channels, [&](std::int64_t first, std::int64_t last) {
    simd::find_peaks({problem.x + first * channels, channels, last - first, channels},
                     peaks + first);
  });
  Spread whole;
  for (const float peak : std::span(peaks, room.size())) whole.add(peak);
  if (whole.is_narrow()) return {};

  std::vector<std::uint8_t> flags;
  for (std::int64_t image = 0; image < images; ++image) {
    for (std::int64_t top = 0; top < problem.output.height; top += problem.tile) {
      for (std::int64_t left = 0; left < problem.output.width; left += problem.tile)
        flags.push_back(has_outlier(problem, peaks + image * pixels, top, left) ? 1 : 0);
    }
  }
  if (std::ranges::count(flags, 1) == 0) flags.clear();
  return flags;
}

}  // namespace troupe::kernels::cpu
