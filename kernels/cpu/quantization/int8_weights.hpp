#pragma once

#include <vector>

#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/simd/products/int8.hpp"

namespace troupe::kernels::cpu {

/// Signed bytes, packed in the fastest form that this CPU multiplies exactly.
class Int8Weights {
 public:
  /// From [filter, channel, tap...], which is contiguous or the transpose of a contiguous matrix.
  Int8Weights(const Context& context, const Tensor& weights, std::int64_t groups,
              WeightArena* arena);

  simd::Int8Form form() const { return form_; }
  /// Whether each channel is filtered alone. It then counts as one group.
  bool is_depthwise() const { return is_depthwise_; }
  std::int64_t groups() const { return groups_; }
  /// Those of one group of one pixel.
  std::int64_t words() const { return (channels_ + per_word() - 1) / per_word(); }
  const PanelMatrix& panels() const { return panels_; }
  /// Of each filter.
  const std::vector<std::int32_t>& sums() const { return sums_; }

  /// Bytes as [..., channel], with any strides, as the dense words that these weights meet.
  Tensor operand(const Context& context, const Tensor& x) const;
  /// A word in which each place has this byte.
  float word_of(std::uint8_t byte) const;

 private:
  std::int64_t per_word() const {
    return form_ == simd::Int8Form::shorts && !is_depthwise_ ? 2 : 4;
  }
  /// As [group, tap and word, filter], or [tap, filter] if it is depthwise.
  Tensor as_words(const Context& context, const Tensor& weights) const;

  bool is_depthwise_;
  std::int64_t groups_;
  /// Of one group.
  std::int64_t channels_;
  simd::Int8Form form_;
  PanelMatrix panels_;
  std::vector<std::int32_t> sums_;
};

}  // namespace troupe::kernels::cpu
