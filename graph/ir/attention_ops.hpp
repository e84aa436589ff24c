#pragma once

// The operators of a transformer's attention layer. Only passes and importers make them.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "troupe/dtype.hpp"

namespace troupe::ops {

/// `Softmax(scale * query @ key' + mask) @ value`, over the keys that each query may see.
///
/// The first three inputs are [item, head, position, feature]. Keys and values may have fewer
/// heads, each of which then serves a group of the query's. They may also have 16 bits.
struct Attention {
  static constexpr std::size_t mask_input = 3;
  /// The position among the keys of the first query, for all items or for each. By default 0.
  static constexpr std::size_t start_input = 4;
  /// How many of the keys are real, for each item.
  static constexpr std::size_t lengths_input = 5;
  /// For each head, a score that takes part in the softmax and has no value.
  static constexpr std::size_t sinks_input = 6;

  float scale = 1;
  /// Whether the scores are also divided by the square root of the number of a query's features.
  bool scales_by_depth = false;
  /// If it is positive, a score `s` becomes `softcap * tanh(s / softcap)` before it is masked.
  float softcap = 0;
  /// How far before and after its own position a query may look. Causal attention has `right` 0.
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
  /// Whether `right` does not hold for the last query.
  bool last_sees_all = false;
  /// Whether the keys beyond the end of the mask are hidden. Otherwise the mask broadcasts.
  bool pads_mask = false;
  /// Whether a query that may see no key gives zeros, rather than NaN.
  bool blind_as_zero = false;
  /// These two are as for `FusedAttention`.
  bool nan_as_zero = false;
  bool mask_fills = false;
  /// These two are ONNX's `softmax_precision` and `qk_matmul_output_mode`.
  DType softmax_dtype = DType::undefined;
  std::int64_t stage = 0;
};

/// ONNX Runtime's operator of this name, with its inputs, outputs and attributes. It rotates the
/// queries and the new keys, adds to the caches and attends.
struct GroupQueryAttention {
  enum Input : std::uint8_t {
    query,
    key,
    value,
    past_key,
    past_value,
    last_positions,
    total_length,
    cosines,
    sines,
    positions,
    bias,
    sinks,
  };

  /// The attention inside it.
  Attention attention() const {
    return {.scale = scale != 0 ? scale : 1,
            .scales_by_depth = scale == 0,
            .softcap = softcap,
            .left = local_window_size >= 0 ? std::optional(local_window_size - 1) : std::nullopt,
            .right = causal ? std::optional<std::int64_t>(0) : std::nullopt,
            .blind_as_zero = local_window_size >= 0};
  }

  std::int64_t num_heads = 0;
  std::int64_t kv_num_heads = 0;
  float scale = 0;
  float softcap = 0;
  std::int64_t local_window_size = -1;
  bool causal = true;
  bool do_rotary = false;
  bool rotary_interleaved = false;
  /// Whether a cache keeps its size, and holds only the latest positions, from its first row on.
  /// When it is full, it drops all that have left the window at once.
  bool sliding_window_cache = false;
};

/// A GroupQueryAttention on an accelerator, whose caches do not slide. Its kernels get the
/// addresses and the lengths of the caches as data, so one recording serves every step of a
/// decoder.
struct CachedAttention {
  enum Input : std::uint8_t {
    query,
    key,
    value,
    cosines,
    sines,
    positions,
    bias,
    sinks,
    /// No graph has it. A recording gives it to the kernel, and grows the caches before each
    /// launch.
    layout,
    past_key,
    past_value,
    last_positions,
    total_length,
  };

  GroupQueryAttention of{};
};

/// Rotary position embedding. It turns pairs of features of its first input by the angles whose
/// cosines and sines are the other two. Those have an element for each pair, and broadcast along
/// the other axes. Features beyond the last pair stay as they are.
struct Rotary {
  /// Whether a pair is two neighbours, rather than a feature from each half.
  bool interleaved = false;
  /// If it is positive, this is transformers' `x * cosines + concat(-x[split:], x[:split]) * sines`
  /// instead, whose tables have an element for each feature.
  std::int64_t split = 0;
};

}  // namespace troupe::ops
