#include "kernels/simd/products/winograd.hpp"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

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

/// Each point has a product of its own. The next one's filters follow this one's.
void multiply_points(const WinogradProblem& p, const WinogradBlock& block, std::int64_t number,
                     std::int64_t columns) {
  const std::int64_t depth = p.input.channels;
  std::array<const float*, most_winograd_tiles> starts;
  for (std::int64_t tile = 0; tile < block.tiles; ++tile)
    starts[tile] = block.transformed + tile * depth;
  for (std::int64_t point = 0; point < p.points(); ++point) {
    multiply_block(
        {{starts.data(), block.tiles, 1, depth,
          point * WinogradProblem::matrix_size(block.tiles, depth)},
         p.filters + (number * p.points() + point) * depth * p.filter_width,
         depth,
         depth * p.filter_width,
         {block.products + point * WinogradProblem::matrix_size(block.tiles, panel), panel},
         0,
         0,
         p.filter_width},
        (columns + lanes - 1) / lanes * lanes);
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
  const Finish& finish = p.finish;
  const Floats bias = finish.bias != nullptr ? load(finish.bias + channel) : hn::Zero(floats);
  const auto store = [&](Floats sum, std::int64_t at) HWY_ATTR {
    sum += finish.residual != nullptr ? bias + load(finish.residual + at) : bias;
    sum = clipped(sum, hn::Set(floats, finish.least), hn::Set(floats, finish.most));
    count == lanes ? hn::StoreU(sum, floats, finish.y + at)
                   : hn::StoreN(sum, floats, finish.y + at, count);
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
        store(line[column], (pixel + column) * out.channels + channel);
    }
  }
}

/// Applies the function of the problem's finish to some channels of a tile.
void activate_tile(const WinogradProblem& p, Corner corner, std::int64_t channel,
                   std::int64_t count) {
  const WinogradProblem::Image out = p.output;
  for (std::int64_t row = corner.row; row < std::min(corner.row + p.tile, out.height); ++row) {
    apply_function(
        p.finish.from((corner.image * out.height + row) * out.width + corner.column, channel),
        std::min(p.tile, out.width - corner.column), count);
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
    const std::int64_t width = std::min(panel, p.output.channels - number * panel);
    multiply_points(p, block, number, width);
    for (std::int64_t tile = 0; tile < block.tiles; ++tile) {
      if (p.skips(block.first_tile + tile)) continue;
      const Corner corner(p, block.first_tile + tile);
      for (std::int64_t lane = 0; lane < width; lane += lanes) {
        interpolate<span>(p, corner, number * panel + lane, block.products + tile * panel + lane,
                          WinogradProblem::matrix_size(block.tiles, panel));
      }
    }
  }
  if (p.finish.function == nullptr) return;
  const std::int64_t left = block.first_panel * panel;
  for (std::int64_t tile = 0; tile < block.tiles; ++tile) {
    if (p.skips(block.first_tile + tile)) continue;
    activate_tile(p, {p, block.first_tile + tile}, left,
                  std::min(block.last_panel * panel, p.output.channels) - left);
  }
}

void filters_to_points(std::span<const std::array<double, 3>> factors, const double* taps,
                       std::int64_t width, float* target, std::int64_t point_stride) {
  std::array<double, 3 * widest_panel> half;
  for (const auto& down : factors) {
    for (std::int64_t at = 0; at < 3 * width; ++at) {
      half[at] =
          down[0] * taps[at] + down[1] * taps[3 * width + at] + down[2] * taps[6 * width + at];
    }
    for (const auto& across : factors) {
      for (std::int64_t at = 0; at < width; ++at) {
        target[at] = static_cast<float>(across[0] * half[at] + across[1] * half[width + at] +
                                        across[2] * half[2 * width + at]);
      }
      target += point_stride;
    }
  }
}

void convolve_tiles_of_any_size(const WinogradProblem& problem, const WinogradBlock& block) {
  problem.tile == 4 ? convolve_tiles<6>(problem, block) : convolve_tiles<4>(problem, block);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(convolve_tiles_of_any_size);
HWY_EXPORT(filters_to_points);

void transform_filters(std::span<const std::array<double, 3>> factors, const double* taps,
                       std::int64_t width, float* target, std::int64_t point_stride) {
  HWY_DYNAMIC_DISPATCH(filters_to_points)(factors, taps, width, target, point_stride);
}

void convolve_block(const WinogradProblem& problem, const WinogradBlock& block) {
  HWY_DYNAMIC_DISPATCH(convolve_tiles_of_any_size)(problem, block);
}

}  // namespace troupe::kernels::cpu::simd
#endif
