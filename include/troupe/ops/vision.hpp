#pragma once

#include "troupe/ops/layers.hpp"

// Operators that sample images, and work on boxes.
namespace troupe::ops {

struct GridSample {
  enum class Mode : std::uint8_t { linear, nearest, cubic };
  enum class Padding : std::uint8_t { zeros, border, reflection };
  Mode mode = Mode::linear;
  Padding padding_mode = Padding::zeros;
  bool align_corners = false;
};
struct DeformConv {
  Conv conv{};
  std::int64_t offset_group = 1;
};
struct Col2Im {
  std::vector<std::int64_t> strides{};
  std::vector<std::int64_t> pads{};
  std::vector<std::int64_t> dilations{};
};
struct MaxUnpool {
  std::vector<std::int64_t> kernel_shape{};
  std::vector<std::int64_t> strides{};
  std::vector<std::int64_t> pads{};
};

struct MaxRoiPool {
  std::vector<std::int64_t> pooled_shape{};
  float spatial_scale = 1;
};
struct RoiAlign {
  enum class Mode : std::uint8_t { avg, max };
  enum class Coordinates : std::uint8_t { half_pixel, output_half_pixel };
  Mode mode = Mode::avg;
  Coordinates coordinate_transformation_mode = Coordinates::half_pixel;
  std::int64_t output_height = 1;
  std::int64_t output_width = 1;
  std::int64_t sampling_ratio = 0;
  float spatial_scale = 1;
};
struct NonMaxSuppression {
  bool center_point_box = false;
};

}  // namespace troupe::ops
