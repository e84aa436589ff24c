#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "graph/ops/layers/window_geometry.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/simd/products/depthwise.hpp"

namespace troupe::kernels::cpu {

/// The elements of an image, four bytes at a time.
inline float* words_of(const Tensor& image) { return reinterpret_cast<float*>(data_of(image)); }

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

  Windows() = default;
  /// With `joins`, pixels that lie side by side are one segment, which pays if they are small.
  /// With `are_pairs`, the images hold bfloat16, in an even number of channels.
  Windows(const ir::Geometry& geometry, const Shape& image, std::int64_t channels, bool joins,
          bool are_pairs = false);

  /// The padding holds zeros until then.
  void pad_with(float word) { std::ranges::fill(padding_, word); }

  /// Windows are numbered by image, row and column. The result lasts until `room` is used again.
  simd::Rows rows(const Context& context, Lines images, Interval windows, Room& room) const;

  /// Whether `weigh` takes these windows.
  bool can_slide() const { return across_.is_tuned() && down_.taps <= simd::most_depthwise_lines; }
  /// A depthwise convolution, with no residual. `finish` is for the first window.
  void weigh(Lines images, Interval windows, const float* weights,
             const simd::Finish& finish) const;

 private:
  /// That of an image for one row of the windows on a line of the result, or null in the padding.
  const float* line_under(Lines images, std::int64_t image, std::int64_t row,
                          std::int64_t tap) const;
  /// Points `starts` at one segment of each of some windows side by side. Its first pixel is
  /// `shift` from the window's, in the row of the image at `line`.
  void find_segments(const float* line, std::int64_t shift, Interval columns, const float** starts,
                     float*& patches) const;

  simd::Sliding down_;
  simd::Sliding across_;
  bool are_pairs_ = false;
  /// Floats in a pixel.
  std::int64_t words_ = 0;
  /// Pixels in a segment.
  std::int64_t span_ = 1;
  /// A segment that lies in the padding.
  std::vector<float> padding_;
};

}  // namespace troupe::kernels::cpu
