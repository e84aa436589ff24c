#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "troupe/dtype.hpp"

// The layers of neural networks: products, convolution, pooling and normalisation.
namespace troupe::ops {

struct MatMul {};
struct Gemm {
  float alpha = 1;
  float beta = 1;
  bool trans_a = false;
  bool trans_b = false;
};

/// How a kernel slides over the spatial axes. Empty lists take ONNX's defaults.
struct Window {
  enum class AutoPad : std::uint8_t { notset, same_upper, same_lower, valid };

  std::vector<std::int64_t> kernel_shape{};
  std::vector<std::int64_t> strides{};
  /// The padding before each axis, then the padding after each.
  std::vector<std::int64_t> pads{};
  std::vector<std::int64_t> dilations{};
  AutoPad auto_pad = AutoPad::notset;
};

struct Conv {
  Window window{};
  std::int64_t group = 1;
};
struct ConvTranspose {
  Window window{};
  std::int64_t group = 1;
  std::vector<std::int64_t> output_padding{};
  std::vector<std::int64_t> output_shape{};
};

struct AveragePool {
  Window window{};
  bool ceil_mode = false;
  bool count_include_pad = false;
};
struct MaxPool {
  Window window{};
  bool ceil_mode = false;
  /// Whether the second output counts positions in column-major order.
  bool storage_order = false;
};
struct GlobalAveragePool {};
struct GlobalMaxPool {};

struct BatchNormalization {
  float epsilon = 1e-5F;
  float momentum = 0.9F;
  bool training_mode = false;
};
struct GroupNormalization {
  std::int64_t num_groups = 0;
  float epsilon = 1e-5F;
  DType stash_type = DType::float32;
};
struct InstanceNormalization {
  float epsilon = 1e-5F;
};
struct LayerNormalization {
  std::int64_t axis = -1;
  float epsilon = 1e-5F;
  DType stash_type = DType::float32;
};
struct LpNormalization {
  std::int64_t axis = -1;
  std::int64_t p = 2;
};
struct LRN {
  std::int64_t size = 0;
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
};
struct RMSNormalization {
  std::int64_t axis = -1;
  float epsilon = 1e-5F;
  DType stash_type = DType::float32;
};

struct LogSoftmax {
  std::int64_t axis = -1;
};
struct Softmax {
  std::int64_t axis = -1;
};

struct Hardmax {
  std::int64_t axis = -1;
};

struct LpPool {
  Window window{};
  bool ceil_mode = false;
  std::int64_t p = 2;
};
struct GlobalLpPool {
  std::int64_t p = 2;
};

struct Det {};
struct Einsum {
  std::string equation{};
};

}  // namespace troupe::ops
