#pragma once

#include "troupe/dtype.hpp"
#include "troupe/ops/layers.hpp"

// Operators on integers that stand for reals.
namespace troupe::ops {

struct QuantizeLinear {
  std::int64_t axis = 1;
  std::int64_t block_size = 0;
  DType output_dtype = DType::undefined;
  DType precision = DType::undefined;
  bool saturate = true;
};
struct DequantizeLinear {
  std::int64_t axis = 1;
  std::int64_t block_size = 0;
  DType output_dtype = DType::undefined;
};
struct DynamicQuantizeLinear {};

struct MatMulInteger {};
struct QLinearMatMul {};
struct ConvInteger {
  Conv conv{};
};
struct QLinearConv {
  Conv conv{};
};

}  // namespace troupe::ops
