#pragma once

// Operators that only passes and importers make.

#include <cstdint>
#include <string>

#include "troupe/ops/layers.hpp"

namespace troupe::ops {

/// An elementwise function that a product applies while its result is still in registers.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    relu,
    clip,          ///< From `alpha` to `beta`.
    leaky_relu,    ///< With slope `alpha`.
    hard_sigmoid,  ///< `alpha * x + beta`, clipped to [0, 1].
    hard_swish,
    sigmoid,
    swish,  ///< `x * sigmoid(alpha * x)`.
    tanh,
    gelu,
    gelu_tanh,
  };

  Kind kind = Kind::none;
  float alpha = 0;
  float beta = 0;
};

/// `activation(Conv(x, weights, bias) + residual)`.
struct FusedConv {
  Conv conv{};
  Activation activation{};
};

/// `activation(x @ weights + bias + residual)`, where the weights are a constant matrix.
struct FusedMatMul {
  bool weights_transposed = false;
  Activation activation{};
};

/// `Softmax(scale * (query @ key) + mask) @ value`, without ever storing all of the scores.
struct FusedAttention {
  float scale = 1;
  /// Whether a row of probabilities that is NaN, as a wholly masked one is, counts as zeros.
  bool nan_as_zero = false;
};

/// The same elements in another order in memory.
struct Relayout {
  bool channels_last = false;
};

/// Holds the place of a node that Troupe cannot run.
struct Unsupported {
  std::string op{};
  std::string reason{};
};

}  // namespace troupe::ops
