#include "kernels/cpu/convolution/winograd_filters.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "kernels/simd/products/winograd.hpp"

namespace troupe::kernels::cpu {
namespace {

/// For each point, the factors of a filter's three taps.
std::vector<std::array<double, 3>> filter_factors(std::int64_t tile) {
  if (tile == 2) return {{-1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  constexpr double a = simd::near_point;
  constexpr double b = simd::far_point;
  const auto at = [](double point, double other) {
    const double scale = 1 / (2 * point * point * (point * point - other * other));
    return std::array{scale, scale * point, scale * point * point};
  };
  return {{1 / (a * a * b * b), 0, 0}, at(a, b), at(-a, b), at(b, a), at(-b, a), {0, 0, 1}};
}

/// Undoes the factors. The outer taps are the first and the last point's alone, and the middle one
/// is what tells the next two points apart.
template <class Read>
std::array<double, 3> taps_from(const std::vector<std::array<double, 3>>& factors, const Read& at) {
  return {at(0) / factors[0][0], (at(1) - at(2)) / (factors[1][1] - factors[2][1]),
          at(std::ssize(factors) - 1)};
}

}  // namespace

WinogradFilters::WinogradFilters(const Context& context, const Tensor& weights, std::int64_t tile)
    : tile_(tile),
      filters_(weights.shape()[0]),
      depth_(weights.shape()[1]),
      width_(std::min(simd::panel_width(),
                      ((filters_ - 1) / simd::vector_width() + 1) * simd::vector_width())),
      point_stride_(depth_ * width_),
      packed_(BufferPool::uncached().allocate(sizeof(float) * (tile + 2) * (tile + 2) *
                                              panels_for(filters_) * point_stride_)) {
  const auto factors = filter_factors(tile);
  const float* const given = data_of<float>(weights);
  const std::int64_t rows = panels_for(filters_) * depth_;
  std::atomic<bool> finite = true;
  context.for_ranges(rows, 64 * width_, [&](std::int64_t first, std::int64_t last) {
    std::vector<double> taps(9 * width_);
    for (std::int64_t row = first; row < last; ++row) {
      const auto [panel, channel] = std::div(row, depth_);
      for (std::int64_t lane = 0, filter = panel * width_; lane < width_; ++lane, ++filter) {
        for (int tap = 0; tap < 9; ++tap) {
          taps[tap * width_ + lane] =
              filter < filters_ ? given[(filter * depth_ + channel) * 9 + tap] : 0;
        }
      }
      float* const target =
          reinterpret_cast<float*>(packed_->data()) + offset_of(panel * width_, channel);
      simd::transform_filters(factors, taps.data(), width_, target, point_stride_);
      // Every tap has a part in the second point of the second row.
      const std::span mixed(target + (tile + 3) * point_stride_, width_);
      if (!std::ranges::all_of(mixed, [](float each) { return std::isfinite(each); }))
        finite = false;
    }
  });
  are_finite_ = finite;
}

std::int64_t WinogradFilters::offset_of(std::int64_t filter, std::int64_t channel) const {
  return filter / width_ * (tile_ + 2) * (tile_ + 2) * point_stride_ + channel * width_ +
         filter % width_;
}

Tensor WinogradFilters::interpolated(const Context& context) const {
  // Of a channel's largest tap. Rounding at the points leaves less than this of a zero.
  constexpr double noise = 1e-6;
  const auto factors = filter_factors(tile_);
  Tensor matrix = context.allocate(DType::float32, {9 * depth_, filters_});
  for (std::int64_t channel = 0; channel < depth_; ++channel) {
    for (std::int64_t filter = 0; filter < filters_; ++filter) {
      const float* const values = panels() + offset_of(filter, channel);
      std::array<double, 9> taps{};
      for (int across = 0; across < 3; ++across) {
        const auto column = taps_from(factors, [&](std::int64_t row) {
          return taps_from(factors, [&](std::int64_t point) -> double {
            return values[(row * (tile_ + 2) + point) * point_stride_];
          })[across];
        });
        for (int down = 0; down < 3; ++down) taps[3 * down + across] = column[down];
      }
      const double largest =
          std::abs(std::ranges::max(taps, {}, [](double tap) { return std::abs(tap); }));
      for (int tap = 0; tap < 9; ++tap) {
        data_of<float>(matrix)[(tap * depth_ + channel) * filters_ + filter] =
            std::abs(taps[tap]) > noise * largest ? static_cast<float>(taps[tap]) : 0;
      }
    }
  }
  return matrix;
}

const PanelMatrix& WinogradFilters::direct(const Context& context) {
  const std::scoped_lock lock(mutex_);
  return direct_ ? *direct_ : direct_.emplace(context, interpolated(context));
}

}  // namespace troupe::kernels::cpu
