#pragma once

// Our own convolution, for constant float32 weights and one or two spatial axes.

#include "graph/ir/internal_ops.hpp"
#include "kernels/cpu/convolution/windows.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Absorbs the weights at `input`. Null for any that are not such, and for groups that are too
/// narrow to fill a vector, unless the convolution is depthwise.
/// With `may_pair`, they may be rounded to bfloat16.
std::shared_ptr<const PanelMatrix> pack_filters(Blueprint& blueprint, std::size_t input,
                                                std::int64_t groups, bool may_pair);

/// A convolution of images of one shape, with their channels last. The filters must outlast it.
class PanelConvolution {
 public:
  PanelConvolution(const ops::Conv& op, const Shape& input, const Shape& weights,
                   const PanelMatrix& filters);

  const ir::Geometry& geometry() const { return geometry_; }
  const Shape& output_shape() const { return output_; }

  /// All of it, on the device's threads.
  void convolve(const Context& context, const Tensor& x, const simd::Finish& finish) const;
  /// Some pixels, on the calling thread, unless the filters are paired. `finish` is for the first
  /// of them.
  void convolve(const Context& context, Windows::Lines x, Interval pixels,
                const simd::Finish& finish, Windows::Room& room) const {
    convolve(context, x, pixels, {0, extents_.strips}, finish, room);
  }

 private:
  void convolve(const Context& context, Windows::Lines x, Interval pixels, Interval strips,
                const simd::Finish& finish, Windows::Room& room) const;
  void multiply(simd::Rows rows, Interval strips, const simd::Finish& finish) const;

  const PanelMatrix* filters_;
  std::int64_t groups_;
  bool is_depthwise_;
  ir::Geometry geometry_;
  Shape output_;
  Windows windows_;
  Extents extents_;
};

/// Null if the filters cannot be packed.
Kernel build_panel_convolution(Blueprint& blueprint, const ops::FusedConv& op);

}  // namespace troupe::kernels::cpu
