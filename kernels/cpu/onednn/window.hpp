#pragma once

#include "graph/ops/windows.hpp"
#include "kernels/cpu/onednn/primitive.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cpu::onednn {

inline Layout channels_last_layout(const Shape& shape) {
  return layout_of(shape, channels_last(shape));
}

/// oneDNN counts the gaps between taps, so no dilation is 0.
inline dnnl::memory::dims gaps_of(const ir::Geometry& geometry) {
  dnnl::memory::dims gaps = dims_of(geometry.dilations);
  for (auto& gap : gaps) --gap;
  return gaps;
}

}  // namespace troupe::kernels::cpu::onednn
