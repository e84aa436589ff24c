#include "kernels/simd/products/depthwise.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Most networks' images are a multiple of this wide.
constexpr int at_once = 7;

/// Some windows, each `stride` taps after the one before.
template <int taps, int stride>
class Neighbours {
 public:
  static constexpr int span = (at_once - 1) * stride + taps;

  /// They are those of the outputs from `first` on, a dilation apart.
  HWY_INLINE Neighbours(const DepthwiseLine& line, const Sliding& across, std::int64_t first) {
    for (std::size_t row = 0; row < line.lines.size(); ++row) {
      const float* const start = line.lines[row];
      const std::int64_t width = start != nullptr ? across.input : 0;
      std::int64_t x = first * stride - across.padding;
      for (int index = 0; index < span; ++index, x += across.dilation) {
        pixels_[row][index] = x >= 0 && x < width ? start + x * line.channels : line.zeros;
      }
    }
  }

  /// One vector of channels, of which there are `count`.
  template <bool is_short>
  HWY_INLINE void weigh(std::int64_t rows, const float* weights, std::int64_t channel,
                        std::size_t count, Tile<at_once, 1>& sums) const {
    sums.clear();
    HWY_UNROLL(1)
    for (std::int64_t row = 0; row < rows; ++row, weights += taps * panel) {
      HWY_UNROLL(19)
      for (int index = 0; index < span; ++index) {
        Floats x = load_part<is_short>(pixels_[row][index] + channel, true, count);
#if HWY_ARCH_X86
        // Or else g++ would load it again for each window.
        asm("" : "+v"(x.raw));
#endif
        sums.each([&](Floats& sum, int window, int /*vector*/) HWY_ATTR {
          const int tap = index - window * stride;
          if (tap >= 0 && tap < taps)
            sum = hn::MulAdd(x, hn::Load(floats, weights + tap * panel), sum);
        });
      }
    }
  }

 private:
  std::array<std::array<const float*, span>, most_depthwise_lines> pixels_;
};

template <int taps, int stride>
void weigh_neighbours(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                      std::int64_t windows, const Finish& finish, float* y) {
  const Neighbours<taps, stride> neighbours(line, across, first);
  const std::int64_t rows = std::ssize(line.lines);
  const std::int64_t channels = line.channels;
  const std::int64_t step = across.dilation * finish.stride;
  const float* const weights = line.weights;
  const float* const biases = finish.bias != nullptr ? finish.bias : line.zeros;
  const Floats least = hn::Set(floats, finish.least);
  const Floats most = hn::Set(floats, finish.most);
  const auto run = [&]<bool is_short>(std::int64_t channel, std::size_t count) HWY_ATTR {
    Tile<at_once, 1> sums;
    neighbours.template weigh<is_short>(
        rows, weights + (channel & -panel) * rows * taps + (channel & (panel - 1)), channel, count,
        sums);
    const Floats bias = load_part<is_short>(biases + channel, true, count);
    sums.each([&](Floats& sum, int window, int /*vector*/) HWY_ATTR {
      if (window >= windows) return;
      store_floats(clipped(sum + bias, least, most), y + window * step + channel,
                   static_cast<std::int64_t>(count));
    });
  };
  std::int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes)
    run.template operator()<false>(channel, lanes);
  if (channel < channels) run.template operator()<true>(channel, channels - channel);
}

void slide_along(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                 std::int64_t last, const Finish& finish) {
  static constexpr std::array kernels{weigh_neighbours<3, 1>, weigh_neighbours<3, 2>,
                                      weigh_neighbours<5, 1>, weigh_neighbours<5, 2>,
                                      weigh_neighbours<7, 1>, weigh_neighbours<7, 2>};
  const auto weigh = kernels[across.taps - 3 + across.stride - 1];
  const std::int64_t dilation = across.dilation;
  for (std::int64_t left = first; left < last; left += at_once * dilation) {
    for (std::int64_t start = left; start < std::min(left + dilation, last); ++start) {
      const std::int64_t windows = dilation == 1 ? last - start : (last - start - 1) / dilation + 1;
      weigh(line, across, start, windows, finish, finish.y + (start - first) * finish.stride);
    }
  }
  apply_function(finish, last - first, line.channels);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(slide_along);

void slide_depthwise(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                     std::int64_t last, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(slide_along)(line, across, first, last, finish);
}

}  // namespace troupe::kernels::cpu::simd
#endif
