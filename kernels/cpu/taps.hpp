#pragma once

#include <algorithm>
#include <array>

#include "graph/ops/layers/window_geometry.hpp"

namespace troupe::kernels::cpu {

/// The elements under a sliding window, for the cases that oneDNN does not cover. All positions
/// are row-major indices into the spatial axes.
class Taps {
 public:
  /// The window stops at each position of `stops`, over a space of shape `covered`.
  Taps(const ir::Geometry& geometry, const Shape& stops, const Shape& covered) {
    const std::size_t unused = axes_.size() - stops.rank();
    for (std::size_t axis = 0; axis < stops.rank(); ++axis) {
      axes_[unused + axis] = {stops[axis],
                              covered[axis],
                              geometry.kernel[axis],
                              geometry.strides[axis],
                              geometry.dilations[axis],
                              geometry.pad_before[axis],
                              geometry.pad_after[axis]};
    }
  }

  /// Calls `body(index in the kernel, index in the covered space)` for each tap that is not
  /// padding.
  template <class Body>
  void for_each(std::int64_t stop, const Body& body) const {
    const auto [d, h, w] = spans(stop, false);
    for (std::int64_t i = d.first; i < d.last; ++i) {
      for (std::int64_t j = h.first; j < h.last; ++j) {
        for (std::int64_t k = w.first; k < w.last; ++k) {
          body((i * axes_[1].kernel + j) * axes_[2].kernel + k,
               (d.position(i) * axes_[1].covered + h.position(j)) * axes_[2].covered +
                   w.position(k));
        }
      }
    }
  }

  double count(std::int64_t stop, bool with_padding) const {
    double product = 1;
    for (const Span& span : spans(stop, with_padding)) {
      product *= static_cast<double>(std::max<std::int64_t>(span.last - span.first, 0));
    }
    return product;
  }

 private:
  struct Axis {
    std::int64_t stops = 1;
    std::int64_t covered = 1;
    std::int64_t kernel = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t pad_before = 0;
    std::int64_t pad_after = 0;
  };

  /// The taps of one axis that count, from `first` up to `last`.
  struct Span {
    std::int64_t origin;
    std::int64_t dilation;
    std::int64_t first;
    std::int64_t last;

    std::int64_t position(std::int64_t tap) const { return origin + tap * dilation; }
  };

  std::array<Span, 3> spans(std::int64_t stop, bool with_padding) const {
    std::array<Span, 3> result{};
    for (std::size_t index = axes_.size(); index-- > 0; stop /= axes_[index].stops) {
      const Axis& axis = axes_[index];
      const std::int64_t origin = stop % axis.stops * axis.stride - axis.pad_before;
      const auto taps_before = [&](std::int64_t position) {
        return std::clamp<std::int64_t>((position - origin + axis.dilation - 1) / axis.dilation, 0,
                                        axis.kernel);
      };
      result[index] = {origin, axis.dilation, with_padding ? 0 : taps_before(0),
                       taps_before(axis.covered + (with_padding ? axis.pad_after : 0))};
    }
    return result;
  }

  std::array<Axis, 3> axes_{};
};

}  // namespace troupe::kernels::cpu
