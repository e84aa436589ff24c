#pragma once

// Winograd's 3x3 convolution. Each tile of the input, and each filter, is taken to its values at a
// few points, where the convolution is a product, and then the tile is interpolated back.

#include <array>
#include <span>

#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu::simd {

/// Tiles of 4x4 outputs use the points 0, infinity, and plus and minus these two, which lose
/// several times less precision than 1 and 2. Tiles of 2x2 use 0, infinity, 1 and -1.
inline constexpr float near_point = 0.625F;
inline constexpr float far_point = 1.5F;

/// In a block.
inline constexpr std::int64_t most_winograd_tiles = 8 * band;

/// Images have their channels last. Their tiles are numbered by image, row and column.
struct WinogradProblem {
  struct Image {
    std::int64_t height;
    std::int64_t width;
    std::int64_t channels;
  };

  std::int64_t points() const { return (tile + 2) * (tile + 2); }
  std::int64_t tiles_across() const { return (output.width + tile - 1) / tile; }
  std::int64_t tiles_down() const { return (output.height + tile - 1) / tile; }
  bool skips(std::int64_t number) const { return skipped != nullptr && skipped[number] != 0; }
  /// Floats from one point's matrix to the next. The gap keeps them apart in the cache's sets.
  static std::int64_t matrix_size(std::int64_t tiles, std::int64_t channels) {
    return tiles * ((channels + 15) / 16 * 16) + 16;
  }

  /// 2 or 4.
  std::int64_t tile;
  Image input;
  Image output;
  std::int64_t pad_top;
  std::int64_t pad_left;
  /// As [panel, point, input channel, filter].
  const float* filters;
  /// That of a panel, or as few whole vectors as hold all of the filters.
  std::int64_t filter_width;
  const float* x = nullptr;
  /// Null, or a flag for each tile. The outputs of one whose flag is set are left untouched.
  const std::uint8_t* skipped = nullptr;
  Finish finish{};
};

/// Some tiles, and some panels of filters.
struct WinogradBlock {
  std::int64_t first_tile;
  std::int64_t tiles;
  std::int64_t first_panel;
  std::int64_t last_panel;
  /// Aligned room for a matrix at each point: of the input's channels, and of one panel's.
  float* transformed;
  float* products;
};

/// Takes the nine taps of a panel's filters, each a row of `width`, to every point. `factors`
/// has those of three taps for each point.
void transform_filters(std::span<const std::array<double, 3>> factors, const double* taps,
                       std::int64_t width, float* target, std::int64_t point_stride);

void convolve_block(const WinogradProblem& problem, const WinogradBlock& block);

}  // namespace troupe::kernels::cpu::simd
