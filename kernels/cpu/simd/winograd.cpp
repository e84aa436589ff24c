#include "kernels/cpu/simd/winograd.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
using Floats = hn::Vec<decltype(floats)>;
constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(floats));
constexpr std::int64_t panel = 2 * lanes;

/// `factor * x + y`
HWY_INLINE Floats scaled_plus(float factor, Floats x, Floats y) {
  return hn::MulAdd(hn::Set(floats, factor), x, y);
}

HWY_INLINE void to_points(Floats (&d)[4]) {
  const Floats at[] = {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  HWY_UNROLL(4)
  for (int point = 0; point < 4; ++point) d[point] = at[point];
}

HWY_INLINE void to_points(Floats (&d)[6]) {
  constexpr float a = near_point;
  constexpr float b = far_point;
  const Floats near_even = scaled_plus(-b * b, d[2], d[4]);
  const Floats near_odd = scaled_plus(-b * b, d[1], d[3]);
  const Floats far_even = scaled_plus(-a * a, d[2], d[4]);
  const Floats far_odd = scaled_plus(-a * a, d[1], d[3]);
  d[0] = scaled_plus(a * a * b * b, d[0], scaled_plus(-a * a - b * b, d[2], d[4]));
  d[5] = scaled_plus(a * a * b * b, d[1], scaled_plus(-a * a - b * b, d[3], d[5]));
  d[1] = scaled_plus(a, near_odd, near_even);
  d[2] = scaled_plus(-a, near_odd, near_even);
  d[3] = scaled_plus(b, far_odd, far_even);
  d[4] = scaled_plus(-b, far_odd, far_even);
}

/// The results take the first places.
HWY_INLINE void from_points(Floats (&m)[4]) {
  m[0] = m[0] + m[1] + m[2];
  m[1] = m[1] - m[2] + m[3];
}

HWY_INLINE void from_points(Floats (&m)[6]) {
  constexpr float a = near_point;
  constexpr float b = far_point;
  const Floats near_even = m[1] + m[2];
  const Floats near_odd = m[1] - m[2];
  const Floats far_even = m[3] + m[4];
  const Floats far_odd = m[3] - m[4];
  m[0] = m[0] + near_even + far_even;
  m[1] = scaled_plus(a, near_odd, hn::Set(floats, b) * far_odd);
  m[2] = scaled_plus(a * a, near_even, hn::Set(floats, b * b) * far_even);
  m[3] = scaled_plus(a * a * a, near_odd, scaled_plus(b * b * b, far_odd, m[5]));
}

/// A tile's first output.
struct Corner {
  Corner(const WinogradProblem& p, std::int64_t tile)
      : image(tile / p.tiles_across() / p.tiles_down()),
        row(tile / p.tiles_across() % p.tiles_down() * p.tile),
        column(tile % p.tiles_across() * p.tile) {}

  std::int64_t image;
  std::int64_t row;
  std::int64_t column;
};

/// Takes one vector of channels to every point. `read(row, column)` gives the tile's pixels.
template <int span, class Read>
HWY_INLINE void transform_vector(const Read& read, float* target, std::int64_t matrix) {
  Floats half[span][span];
  HWY_UNROLL(6)
  for (int row = 0; row < span; ++row) {
    HWY_UNROLL(6)
    for (int column = 0; column < span; ++column) half[row][column] = read(row, column);
    to_points(half[row]);
  }
  HWY_UNROLL(6)
  for (int column = 0; column < span; ++column) {
    Floats line[span];
    HWY_UNROLL(6)
    for (int row = 0; row < span; ++row) line[row] = half[row][column];
    to_points(line);
    HWY_UNROLL(6)
    for (int row = 0; row < span; ++row)
      hn::StoreU(line[row], floats, target + (row * span + column) * matrix);
  }
}

template <int span>
void transform_tile(const WinogradProblem& p, Corner corner, float* target, std::int64_t matrix) {
  const WinogradProblem::Image in = p.input;
  // Null where the tile hangs over the edge.
  const float* pixels[span][span];
  for (int row = 0; row < span; ++row) {
    for (int column = 0; column < span; ++column) {
      const std::int64_t y = corner.row + row - p.pad_top;
      const std::int64_t x = corner.column + column - p.pad_left;
      const bool is_inside = y >= 0 && y < in.height && x >= 0 && x < in.width;
      pixels[row][column] =
          is_inside ? p.x + ((corner.image * in.height + y) * in.width + x) * in.channels : nullptr;
    }
  }
  for (std::int64_t channel = 0; channel < in.channels; channel += lanes) {
    // The last vector overlaps the one before, rather than reading past the pixel.
    const std::int64_t first = std::min(channel, in.channels - lanes);
    transform_vector<span>(
        [&](int row, int column) HWY_ATTR {
          return pixels[row][column] != nullptr ? hn::LoadU(floats, pixels[row][column] + first)
                                                : hn::Zero(floats);
        },
        target + first, matrix);
  }
}

/// One point's product, for a band of tiles and a panel of filters.
struct Band {
  const float* tiles;
  const float* filters;
  float* products;
  std::int64_t depth;
  /// The next point's filters come from memory, and are fetched evenly while this one computes.
  const float* upcoming;
  std::int64_t upcoming_step;
};

template <int rows>
HWY_NOINLINE void multiply_band(const Band& band, std::int64_t count) {
  if constexpr (rows > 1) {
    if (count < rows) return multiply_band<rows - 1>(band, count);
  }
  const auto [tiles, filters, products, depth, upcoming, upcoming_step] = band;
  Floats left[rows];
  Floats right[rows];
  HWY_UNROLL(6)
  for (int row = 0; row < rows; ++row) left[row] = right[row] = hn::Zero(floats);
  for (std::int64_t k = 0; k < depth; ++k) {
    __builtin_prefetch(upcoming + k * upcoming_step, 0, 2);
    const Floats first = hn::Load(floats, filters + k * panel);
    const Floats second = hn::Load(floats, filters + k * panel + lanes);
    HWY_UNROLL(6)
    for (int row = 0; row < rows; ++row) {
      const Floats factor = hn::Set(floats, tiles[row * depth + k]);
      left[row] = hn::MulAdd(factor, first, left[row]);
      right[row] = hn::MulAdd(factor, second, right[row]);
    }
  }
  HWY_UNROLL(6)
  for (int row = 0; row < rows; ++row) {
    hn::Store(left[row], floats, products + row * panel);
    hn::Store(right[row], floats, products + row * panel + lanes);
  }
}

void multiply_points(const WinogradProblem& p, const WinogradBlock& block, std::int64_t number) {
  const std::int64_t depth = p.input.channels;
  const std::int64_t bands = (block.tiles + winograd_band - 1) / winograd_band;
  const std::int64_t step = (panel + bands - 1) / bands;
  for (std::int64_t point = 0; point < p.points(); ++point) {
    const float* const filters = p.filters + (number * p.points() + point) * depth * panel;
    const float* const tiles =
        block.transformed + point * WinogradProblem::matrix_size(block.tiles, depth);
    float* const products =
        block.products + point * WinogradProblem::matrix_size(block.tiles, panel);
    for (std::int64_t band = 0; band < bands; ++band) {
      const std::int64_t first = band * block.tiles / bands;
      multiply_band<winograd_band>({tiles + first * depth, filters, products + first * panel, depth,
                                    filters + (panel + band * step) * depth, step},
                                   (band + 1) * block.tiles / bands - first);
    }
  }
}

/// Writes one vector of a tile's channels, from `channel` on.
template <int span>
void interpolate(const WinogradProblem p, Corner corner, std::int64_t channel, const float* source,
                 std::int64_t matrix) {
  constexpr int tile = span - 2;
  Floats half[span][span];
  HWY_UNROLL(6)
  for (int column = 0; column < span; ++column) {
    HWY_UNROLL(6)
    for (int row = 0; row < span; ++row)
      half[column][row] = hn::Load(floats, source + (row * span + column) * matrix);
    from_points(half[column]);
  }
  const WinogradProblem::Image out = p.output;
  const auto count = static_cast<std::size_t>(std::min(lanes, out.channels - channel));
  const auto load = [&](const float* from) HWY_ATTR {
    return count == lanes ? hn::LoadU(floats, from) : hn::LoadN(floats, from, count);
  };
  const Floats bias = p.bias != nullptr ? load(p.bias + channel) : hn::Zero(floats);
  const auto finish = [&](Floats sum, float* y) HWY_ATTR {
    sum += p.accumulates ? bias + load(y) : bias;
    // Comparisons rather than Min and Max, so that NaN comes through.
    sum = hn::IfThenElse(sum < hn::Set(floats, p.least), hn::Set(floats, p.least), sum);
    sum = hn::IfThenElse(sum > hn::Set(floats, p.most), hn::Set(floats, p.most), sum);
    count == lanes ? hn::StoreU(sum, floats, y) : hn::StoreN(sum, floats, y, count);
  };
  for (int row = 0; row < tile && corner.row + row < out.height; ++row) {
    Floats line[span];
    HWY_UNROLL(6)
    for (int column = 0; column < span; ++column) line[column] = half[column][row];
    from_points(line);
    const std::int64_t pixel =
        (corner.image * out.height + corner.row + row) * out.width + corner.column;
    HWY_UNROLL(4)
    for (int column = 0; column < tile; ++column) {
      if (corner.column + column < out.width)
        finish(line[column], p.y + (pixel + column) * out.channels + channel);
    }
  }
}

template <int span>
void convolve_tiles(const WinogradProblem& p, const WinogradBlock& block) {
  for (std::int64_t tile = 0; tile < block.tiles; ++tile) {
    transform_tile<span>(p, {p, block.first_tile + tile},
                         block.transformed + tile * p.input.channels,
                         WinogradProblem::matrix_size(block.tiles, p.input.channels));
  }
  for (std::int64_t number = block.first_panel; number < block.last_panel; ++number) {
    multiply_points(p, block, number);
    const std::int64_t width = std::min(panel, p.output.channels - number * panel);
    for (std::int64_t tile = 0; tile < block.tiles; ++tile) {
      const Corner corner(p, block.first_tile + tile);
      for (std::int64_t lane = 0; lane < width; lane += lanes) {
        interpolate<span>(p, corner, number * panel + lane, block.products + tile * panel + lane,
                          WinogradProblem::matrix_size(block.tiles, panel));
      }
    }
  }
}

void convolve_tiles_of_any_size(const WinogradProblem& problem, const WinogradBlock& block) {
  problem.tile == 4 ? convolve_tiles<6>(problem, block) : convolve_tiles<4>(problem, block);
}

std::int64_t filters_in_panel() { return panel; }

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(filters_in_panel);
HWY_EXPORT(convolve_tiles_of_any_size);

std::int64_t winograd_panel_width() { return HWY_DYNAMIC_DISPATCH(filters_in_panel)(); }

void convolve_block(const WinogradProblem& problem, const WinogradBlock& block) {
  HWY_DYNAMIC_DISPATCH(convolve_tiles_of_any_size)(problem, block);
}

}  // namespace troupe::kernels::cpu::simd
#endif
