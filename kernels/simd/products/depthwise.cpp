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
template <int taps, int stride, class Element>
class Neighbours {
 public:
  static constexpr int span = (at_once - 1) * stride + taps;

  /// They are those of the outputs from `first` on, a dilation apart.
  HWY_INLINE Neighbours(const DepthwiseLine& line, const Sliding& across, std::int64_t first) {
    const auto* const zeros = reinterpret_cast<const Element*>(line.zeros);
    for (std::size_t row = 0; row < line.lines.size(); ++row) {
      const auto* const start = reinterpret_cast<const Element*>(line.lines[row]);
      const std::int64_t width = start != nullptr ? across.input : 0;
      std::int64_t x = first * stride - across.padding;
      for (int index = 0; index < span; ++index, x += across.dilation) {
        pixels_[row][index] = x >= 0 && x < width ? start + x * line.channels : zeros;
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
  std::array<std::array<const Element*, span>, most_depthwise_lines> pixels_;
};

template <int taps, int stride, class Element>
void weigh_neighbours(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                      std::int64_t windows, const Finish& finish, std::int64_t offset) {
  const Neighbours<taps, stride, Element> neighbours(line, across, first);
  const std::int64_t rows = std::ssize(line.lines);
  const std::int64_t channels = line.channels;
  const std::int64_t step = across.dilation * finish.stride;
  const float* const weights = line.weights;
  const float* const biases = finish.bias;
  float* const y = finish.y;
  std::uint16_t* const narrow_y = finish.narrow_y;
  const Floats least = hn::Set(floats, finish.least);
  const Floats most = hn::Set(floats, finish.most);
  const auto run = [&]<bool is_short>(std::int64_t channel, std::size_t count) HWY_ATTR {
    Tile<at_once, 1> sums;
    neighbours.template weigh<is_short>(
        rows, weights + (channel & -panel) * rows * taps + (channel & (panel - 1)), channel, count,
        sums);
    const Floats bias =
        biases != nullptr ? load_part<is_short>(biases + channel, true, count) : hn::Zero(floats);
    sums.each([&](Floats& sum, int /*window*/, int /*vector*/)
                  HWY_ATTR { sum = clipped(sum + bias, least, most); });
    const auto store_each = [&](auto* to, const auto& store) HWY_ATTR {
      sums.each([&](Floats& sum, int window, int /*vector*/) HWY_ATTR {
        if (window < windows) store(sum, to + offset + window * step + channel);
      });
    };
    if (has_narrow_images && narrow_y != nullptr) {
      sums.activate(finish);
      store_each(narrow_y, [&](Floats sum, std::uint16_t* to)
                               HWY_ATTR { store_narrow(sum, sum, to, count); });
    } else {
      store_each(y, [&](Floats sum, float* to)
                        HWY_ATTR { store_floats(sum, to, static_cast<std::int64_t>(count)); });
    }
  };
  std::int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes)
    run.template operator()<false>(channel, lanes);
  if (channel < channels) run.template operator()<true>(channel, channels - channel);
}

template <class Element>
auto kernel_for(const Sliding& across) {
  static constexpr std::array kernels{
      weigh_neighbours<3, 1, Element>, weigh_neighbours<3, 2, Element>,
      weigh_neighbours<5, 1, Element>, weigh_neighbours<5, 2, Element>,
      weigh_neighbours<7, 1, Element>, weigh_neighbours<7, 2, Element>};
  return kernels[across.taps - 3 + across.stride - 1];
}

void slide_along(const DepthwiseLine& line, const Sliding& across, std::int64_t first,
                 std::int64_t last, const Finish& finish) {
  auto weigh = kernel_for<float>(across);
  if constexpr (has_narrow_images) {
    if (line.is_narrow) weigh = kernel_for<std::uint16_t>(across);
  }
  const std::int64_t dilation = across.dilation;
  for (std::int64_t left = first; left < last; left += at_once * dilation) {
    for (std::int64_t start = left; start < std::min(left + dilation, last); ++start) {
      const std::int64_t windows = dilation == 1 ? last - start : (last - start - 1) / dilation + 1;
      weigh(line, across, start, windows, finish, (start - first) * finish.stride);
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
