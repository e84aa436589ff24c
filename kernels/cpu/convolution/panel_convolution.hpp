#pragma once

// Our own convolution, for constant float32 weights and one or two spatial axes.

#include "graph/ir/internal_ops.hpp"
#include "kernels/cpu/convolution/windows.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Whether each channel is filtered alone, by one filter.
bool is_depthwise(const Shape& weights, std::int64_t groups);

/// False for other weights, and for groups that are too narrow to fill a vector, unless the
/// convolution is depthwise.
bool can_pack_filters(const Blueprint& blueprint, std::int64_t groups);
/// Absorbs the weights at `input`, in the fastest form for the context's precision.
std::shared_ptr<const PanelMatrix> pack_filters(Blueprint& blueprint, std::size_t input,
                                                std::int64_t groups);

/// A convolution of images of one shape, with their channels last. The filters must outlast it.
class PanelConvolution {
 public:
  /// With `may_read_narrow` it reads bfloat16 if it can. It must then get no residual if it is
  /// depthwise.
  PanelConvolution(const ops::Conv& op, const Shape& input, const Shape& weights,
                   const PanelMatrix& filters, bool may_read_narrow = false);

  DType input_dtype() const { return reads_narrow_ ? DType::bfloat16 : DType::float32; }
  const ir::Geometry& geometry() const { return geometry_; }
  const Shape& output_shape() const { return output_; }

  /// All of it, on the device's threads.
  void convolve(const Context& context, const Tensor& x, const simd::Finish& finish) const;
  /// Some pixels, on the calling thread. `finish` is for the first of them.
  void convolve(const Context& context, Windows::Lines x, Interval pixels,
                const simd::Finish& finish, Windows::Room& room) const {
    convolve(context, x, pixels, {0, extents_.strips}, finish, room);
  }

 private:
  void convolve(const Context& context, Windows::Lines x, Interval pixels, Interval strips,
                const simd::Finish& finish, Windows::Room& room) const;
  void multiply(const Context& context, simd::Rows rows, Interval strips,
                const simd::Finish& finish) const;

  const PanelMatrix* filters_;
  std::int64_t groups_;
  bool is_depthwise_;
  ir::Geometry geometry_;
  Shape output_;
  bool reads_narrow_;
  Windows windows_;
  Extents extents_;
};

/// Null unless the filters take this form.
Kernel build_panel_convolution(Blueprint& blueprint, const ops::FusedConv& op,
                               PanelMatrix::Form form);

}  // namespace troupe::kernels::cpu
