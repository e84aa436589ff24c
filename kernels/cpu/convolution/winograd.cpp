#include "kernels/cpu/convolution/winograd.hpp"

#include <algorithm>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/convolution/panel_convolution.hpp"
#include "kernels/cpu/convolution/winograd_filters.hpp"
#include "kernels/cpu/convolution/winograd_outliers.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/simd/products/winograd.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

using simd::WinogradProblem;

std::int64_t divided_up(std::int64_t count, std::int64_t each) { return (count + each - 1) / each; }

/// The side of a tile of outputs, or 0. Larger tiles save more arithmetic but have larger filters,
/// which must meet enough tiles to pay for being read.
std::int64_t tile_for(const Shape& weights, const std::optional<Shape>& output) {
  constexpr std::int64_t fewest_channels = 16;
  constexpr std::int64_t fewest_tiles = 12;
  if (std::min(weights[0], weights[1]) < fewest_channels) return 0;
  if (!output || !output->slice(2).is_static()) {
    // Networks shrink their images as they widen them.
    return weights[0] * weights[1] > std::int64_t{256} * 512 ? 2 : 4;
  }
  for (const std::int64_t tile : {4, 2}) {
    const std::int64_t tiles = divided_up((*output)[2], tile) * divided_up((*output)[3], tile);
    if (std::max<std::int64_t>((*output)[0], 1) * tiles >= fewest_tiles) return tile;
  }
  return 0;
}

/// Each task takes blocks of tiles that fit its cache. With too few of those, threads share the
/// filters instead, and each transforms the tiles for itself.
void convolve_in_blocks(const Context& context, const WinogradProblem& problem,
                        std::int64_t images) {
  constexpr std::int64_t block_floats = 64 << 10;
  const std::int64_t width = simd::panel_width();
  const std::int64_t tiles = images * problem.tiles_down() * problem.tiles_across();
  const std::int64_t panels = divided_up(problem.output.channels, width);
  const std::int64_t threads = context.threads.count();
  const std::int64_t bands = divided_up(tiles, simd::band);
  const std::int64_t fitting =
      block_floats / problem.points() / problem.input.channels / simd::band;
  std::int64_t blocks = divided_up(
      bands, std::clamp<std::int64_t>(fitting, 4, simd::most_winograd_tiles / simd::band));
  if (blocks > threads) blocks = std::min(bands, divided_up(blocks, threads) * threads);
  const std::int64_t shares = std::clamp<std::int64_t>(threads / blocks, 1, panels);
  const std::int64_t most_tiles = divided_up(bands, blocks) * simd::band;
  const auto start_of = [&](std::int64_t block) {
    return std::min(tiles, bands * block / blocks * simd::band);
  };

  const std::int64_t cost =
      most_tiles * problem.points() * problem.input.channels * panels / shares;
  context.for_ranges(blocks * shares, cost, [&](std::int64_t first, std::int64_t last) {
    const auto room_for = [&](std::int64_t channels) {
      return context.allocate(
          DType::float32, {problem.points(), WinogradProblem::matrix_size(most_tiles, channels)});
    };
    const Tensor transformed = room_for(problem.input.channels);
    const Tensor products = room_for(width);
    for (std::int64_t task = first; task < last; ++task) {
      const auto [block, share] = std::div(task, shares);
      simd::convolve_block(problem, {start_of(block), start_of(block + 1) - start_of(block),
                                     panels * share / shares, panels * (share + 1) / shares,
                                     data_of<float>(transformed), data_of<float>(products)});
    }
  });
}

/// Computes the tiles that the problem skips. Those that lie side by side go together.
void convolve_skipped_tiles(const Context& context, const WinogradProblem& problem,
                            const PanelConvolution& direct) {
  const WinogradProblem::Image out = problem.output;
  const std::int64_t lines = direct.output_shape()[0] * out.height;
  const std::int64_t across = problem.tiles_across();
  context.for_ranges(
      lines, problem.input.channels * out.channels, [&](std::int64_t first, std::int64_t last) {
        Windows::Room room;
        for (std::int64_t line = first; line < last; ++line) {
          const auto [image, row] = std::div(line, out.height);
          const std::span flags(
              problem.skipped + (image * problem.tiles_down() + row / problem.tile) * across,
              across);
          const auto pixel_at = [&](auto flag) {
            return line * out.width + std::min((flag - flags.begin()) * problem.tile, out.width);
          };
          for (auto start = std::ranges::find(flags, 1); start != flags.end();) {
            const auto end = std::find(start, flags.end(), 0);
            direct.convolve(context, {problem.x}, {pixel_at(start), pixel_at(end)},
                            problem.finish.from(pixel_at(start), 0), room);
            start = std::find(end, flags.end(), 1);
          }
        }
      });
}

Step prepare_winograd(const Call& call, const ops::FusedConv& op, WinogradFilters& filters) {
  const Shape& input = call.input(0).shape();
  const Shape& weights = call.input(1).shape();
  const ir::Geometry geometry = ir::conv_geometry(op.conv, input, weights);
  const Shape product = Shape{input[0], weights[0]}.concat(geometry.output);
  WinogradProblem problem{
      filters.tile(),         {input[2], input[3], input[1]}, {product[2], product[3], product[1]},
      geometry.pad_before[0], geometry.pad_before[1],         filters.panels(),
      filters.width()};
  return [&op, &filters, problem, images = input[0], from = channels_last(input),
          epilogue = Epilogue::of_images(call, product, op.activation)](Call& each) mutable {
    const Tensor x = in_layout(each.context(), each.input(0), from);
    problem.x = data_of<float>(x);
    const std::vector<std::uint8_t> outliers = tiles_with_outliers(each.context(), problem, images);
    problem.skipped = outliers.empty() ? nullptr : outliers.data();
    epilogue.run(each, [&](const simd::Finish& finish) {
      problem.finish = finish;
      convolve_in_blocks(each.context(), problem, images);
      if (outliers.empty()) return;
      convolve_skipped_tiles(
          each.context(), problem,
          {op.conv, x.shape(), each.input(1).shape(), filters.direct(each.context())});
    });
  };
}

}  // namespace

std::int64_t winograd_tile(const Blueprint& blueprint, const ops::Conv& op) {
  const Shape* const weights = blueprint.packable_shape(1);
  if (weights == nullptr || weights->rank() != 4 || weights->slice(2) != Shape{3, 3}) return 0;
  const auto is_one = [](std::int64_t each) { return each == 1; };
  const bool is_dense = op.group == 1 && std::ranges::all_of(op.window.strides, is_one) &&
                        std::ranges::all_of(op.window.dilations, is_one);
  const std::optional<Shape>& output = blueprint.node().outputs[0]->type.shape;
  if (!is_dense || (output && output->rank() != 4)) return 0;
  const std::int64_t tile = tile_for(*weights, output);
  // Small tiles in float32 save no more than bfloat16 does, and have larger filters.
  return tile == 2 && wants_pairs(blueprint.context()) ? 0 : tile;
}

Kernel build_winograd(Blueprint& blueprint, const ops::FusedConv& op, std::int64_t tile) {
  const auto filters = blueprint.absorb_shared<WinogradFilters>(
      1, fmt::format("filters for tiles of {}", tile), [&](const Tensor& given) {
        return std::make_shared<WinogradFilters>(blueprint.context(), given, tile);
      });
  if (!filters->are_finite()) return nullptr;
  return [op, filters](Call& call) { return prepare_winograd(call, op, *filters); };
}

}  // namespace troupe::kernels::cpu
