#pragma once

#include <algorithm>
#include <string_view>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu::onednn {

inline Layout channels_last_layout(const Shape& shape, Element element = Element::f32) {
  return layout_of(shape, channels_last(shape), element);
}

/// oneDNN counts the gaps between taps, so no dilation is 0.
inline dnnl::memory::dims gaps_of(const ir::Geometry& geometry) {
  dnnl::memory::dims gaps = dims_of(geometry.dilations);
  for (auto& gap : gaps) --gap;
  return gaps;
}

/// `description`, or the next best if that is one of oneDNN's older pointwise kernels and there is
/// a stride. Those gather the pixels into a buffer, and write past its end. Empty if none is left.
inline dnnl::primitive_desc safe_for_strides(dnnl::primitive_desc description,
                                             const ir::Geometry& geometry) {
  const auto gathers = [&] {
    const std::string_view name = description.impl_info_str();
    return name.find("1x1") != std::string_view::npos && name.find("brg") == std::string_view::npos;
  };
  while (description && geometry.strides.element_count() > 1 && gathers()) {
    if (!description.next_impl()) return {};
  }
  return description;
}

/// The padding after each axis that makes the last window whole, as `ceil_mode` may need.
inline Shape padding_reached(const ir::Geometry& geometry, const Shape& input) {
  Shape after = geometry.pad_after;
  for (std::size_t axis = 0; axis < after.rank(); ++axis) {
    const std::int64_t reach =
        (geometry.output[axis] - 1) * geometry.strides[axis] + geometry.extent(axis);
    after[axis] = std::max(after[axis], reach - geometry.pad_before[axis] - input[axis + 2]);
  }
  return after;
}

}  // namespace troupe::kernels::cpu::onednn
