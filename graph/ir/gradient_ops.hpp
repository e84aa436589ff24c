#pragma once

// Operators that only gradients and training steps are made of. `dy` is the gradient of a result,
// and `shape`, always the last input, is that of the gradient to be found.

#include <cstdint>
#include <vector>

#include "troupe/ops/indexing.hpp"
#include "troupe/ops/layers.hpp"
#include "troupe/value.hpp"

namespace troupe::ops {

/// `(x, shape)`: adds up what a broadcast from `shape` would have repeated. An empty `x` gives
/// zeros.
struct SumTo {};
/// `(dy, starts, ends, axes?, steps?, shape)`: zeros, with `dy` where a Slice would look.
struct Unslice {};

// `(dy, y)`, where `y` is the result of the activation.
struct ReluGradient {};
struct SigmoidGradient {};
struct TanhGradient {};

/// A Conv or a ConvTranspose.
struct Convolving {
  ConvTranspose conv{};
  bool is_transposed = false;
};
/// `(dy, W, shape)`
struct ConvInputGradient {
  Convolving of{};
};
/// `(x, dy, shape)` gives the gradient of the filters, and optionally that of the bias.
struct ConvWeightGradient {
  Convolving of{};
};
/// `(dy, shape)`
struct AveragePoolGradient {
  AveragePool pool{};
};
/// `(dy, x)`. The first of equals gets it all.
struct MaxPoolGradient {
  MaxPool pool{};
};
/// `(dy, x, scale, mean, variance)`, with the statistics of the batch, gives the gradients of `x`,
/// the scale and the bias.
struct BatchNormGradient {
  float epsilon = 0;
};
/// `(dy, roi?, scales?, sizes?, shape)`
struct ResizeGradient {
  Resize resize{};
};
/// `(dy, ids, shape)` gives a `row_sparse` tensor with the sum for each distinct id.
struct EmbeddingGradient {};

/// `(key, first_row, ratio, shape)`: 0 with the probability `ratio`, or else `1 / (1 - ratio)`.
/// Each element follows from the key and its own position alone, in a tensor that has `first_row`
/// more rows before these.
struct DropoutMask {
  DType dtype = DType::float32;
};

struct NewTape {};
/// `(tape, value)`: the tape with the value at its end.
struct Record {};
/// `(tape, position)`: a value of the type that the attributes give.
struct Recall {
  DType dtype = DType::undefined;
  bool has_shape = false;
  std::vector<std::int64_t> shape{};
  Value::Kind kind = Value::Kind::tensor;
  bool optional = false;
};

/// The sum of its input over the workers that train a model together.
struct AllReduce {
  /// Tells it from the graph's others. Its gradient has the next.
  std::int64_t tag = 0;
};

}  // namespace troupe::ops
