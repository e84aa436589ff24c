#pragma once

#include <limits>
#include <vector>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {

/// The windows over images that have one or two spatial axes and their channels last, as the rows
/// of a product. A row's segments are the pixels that the window covers.
class Windows {
 public:
  /// The lines of all the images, one after another, or a ring that has the latest few.
  struct Lines {
    const float* data;
    std::int64_t count = std::numeric_limits<std::int64_t>::max();
  };

  /// What the rows point into, besides the images. Each thread needs its own.
  struct Room {
    std::vector<const float*> starts;
    Tensor patches;
  };

  /// With `joins`, pixels that lie side by side are one segment, which pays if they are small.
  Windows(const ir::Geometry& geometry, const Shape& image, std::int64_t channels, bool joins);

  /// Windows are numbered by image, row and column. The result lasts until `room` is used again.
  simd::Rows rows(const Context& context, Lines images, Interval windows, Room& room) const;

 private:
  struct Axis {
    std::int64_t input = 1;
    std::int64_t output = 1;
    std::int64_t kernel = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t padding = 0;
  };

  /// Points `starts` at one segment of each of some windows side by side. Its first pixel is
  /// `shift` from the window's, in the row of the image at `line`.
  void find_segments(const float* line, std::int64_t shift, Interval columns, const float** starts,
                     float*& patches) const;

  Axis down_;
  Axis across_;
  std::int64_t channels_;
  /// Pixels in a segment.
  std::int64_t span_;
  /// A segment that lies in the padding.
  std::vector<float> zeros_;
};

}  // namespace troupe::kernels::cpu
