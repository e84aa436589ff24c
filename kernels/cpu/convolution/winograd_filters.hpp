#pragma once

#include <mutex>
#include <optional>

#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {

/// A convolution's 3x3 filters at Winograd's points. All of a model's frames share them.
class WinogradFilters {
 public:
  WinogradFilters(const Context& context, const Tensor& weights, std::int64_t tile);

  /// False if a weight is NaN or infinite. They are then of no use.
  bool are_finite() const { return are_finite_; }
  /// As `WinogradProblem::filter_width`.
  std::int64_t width() const { return width_; }
  std::int64_t tile() const { return tile_; }
  /// As `WinogradProblem::filters`, with the last panel filled up with zeros.
  const float* panels() const { return reinterpret_cast<const float*>(packed_->data()); }

  /// The filters for a direct convolution. Few models ever need them, so rather than being kept
  /// they are interpolated from the points on first use. A weight of zero comes back exactly.
  const PanelMatrix& direct(const Context& context);

 private:
  /// Where the values of a filter's channel start. From one point to the next is `point_stride_`.
  std::int64_t offset_of(std::int64_t filter, std::int64_t channel) const;
  /// As [tap and channel, filter].
  Tensor interpolated(const Context& context) const;

  std::int64_t tile_;
  std::int64_t filters_;
  std::int64_t depth_;
  std::int64_t width_;
  std::int64_t point_stride_;
  BufferRef packed_;
  bool are_finite_ = true;
  std::mutex mutex_;
  std::optional<PanelMatrix> direct_;
};

}  // namespace troupe::kernels::cpu
