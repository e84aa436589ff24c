#pragma once

// Operators that only passes and importers make.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/op_def.hpp"
#include "troupe/ops/indexing.hpp"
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

/// FusedConvs in a row, of which only the last may have a residual. It takes that one's inputs but
/// for the first, and then the weights and the bias of each of the others. Its image, its residual
/// and its result may each be bfloat16, and a lone FusedConv becomes a chain for that. Only the CPU
/// has it.
struct ConvChain {
  static constexpr std::size_t first_extra_input = 4;

  std::size_t weights_input(std::size_t stage) const {
    return stage + 1 == stages.size() ? 1 : first_extra_input + 2 * stage;
  }
  std::size_t bias_input(std::size_t stage) const { return weights_input(stage) + 1; }

  std::vector<FusedConv> stages{};
  /// Of the result.
  DType dtype = DType::float32;
};

/// `activation(x @ weights + bias + residual)`, where the weights are a constant matrix, and the
/// bias has an element for each column.
struct FusedMatMul {
  bool weights_transposed = false;
  Activation activation{};
};

/// `activation(scale * Conv(x - x_zero, weights) + bias + residual)`, for uint8 `x` and constant
/// int8 weights. The result is float32, or is quantised to uint8 if it is given a constant scale.
struct QuantizedConv {
  Conv conv{};
  Activation activation{};
};

/// The same for a matrix product, whose weights have a row for each column of the result.
struct QuantizedMatMul {
  Activation activation{};
};

/// `table[x]`, for bytes and a table of 256. Only the CPU has it.
struct ByteTable {};

/// `Softmax(scale * (query @ key) + mask) @ value`, without ever storing all of the scores.
struct FusedAttention {
  float scale = 1;
  /// Whether a row of probabilities that is NaN, as a wholly masked one is, counts as zeros.
  bool nan_as_zero = false;
  /// Whether the mask is not added, but takes the place of each score where it is not 0. Not even a
  /// NaN there then reaches the result.
  bool mask_fills = false;
};

/// `activation(x) * y`, as in SwiGLU. Only the CPU has it.
struct GatedActivation {
  Activation activation{};
};

/// `activation(scale * Concat(parts) + shift)` along the channels, with its channels last. Its
/// scale and its shift are constant. Only the CPU has it.
struct FusedBatchNorm {
  static constexpr std::size_t first_part = 2;

  Activation activation{};
  /// Of the result, which may be bfloat16.
  DType dtype = DType::float32;
};

/// A Resize of bytes that are cast to float32 as they are read. Only the CPU has it.
struct ResizeBytes {
  Resize resize{};
};

/// A Gather of the rows of a constant table, which is packed as a product by its transpose would
/// have it. Only the CPU has it.
struct PackedGather {};

/// Elementwise operators and Casts in one pass over their inputs, which broadcast against each
/// other. No step can fail, and the last gives the output. Only accelerators have it.
struct FusedElementwise {
  struct Step {
    ir::Op op;
    /// Each numbers one of the node's inputs, or counts on from there through the earlier steps.
    std::vector<std::optional<std::size_t>> operands;
    DType dtype;
  };

  static constexpr std::size_t most_inputs = 7;
  static constexpr std::size_t most_steps = 32;

  std::vector<Step> steps{};
};

/// The same elements in another order in memory.
struct Relayout {
  bool channels_last = false;
};

/// Brings a tensor to the host, or to the model's accelerator. Any other value, and a tensor that
/// is there already, passes as it is.
struct Transfer {
  bool to_host = false;
  /// Whether it is the condition of a control-flow node, and nothing else reads it. In a recording
  /// it stays where it is, since the accelerator decides.
  bool decides = false;
};

/// Holds the place of a node that Troupe cannot run.
struct Unsupported {
  std::string op{};
  std::string reason{};
};

}  // namespace troupe::ops

namespace troupe {

// Inputs of convolutions and matrix products. Only the fused ones have a residual.
inline constexpr std::size_t bias_input = 2;
inline constexpr std::size_t residual_input = 3;
// And of the quantised ones. The first has one element, or one for each filter.
inline constexpr std::size_t scale_input = 4;
inline constexpr std::size_t x_zero_input = 5;
inline constexpr std::size_t y_scale_input = 6;
inline constexpr std::size_t y_zero_input = 7;
// With these, the scaled sums and their bias are first quantised and dequantised, and may then get
// a second bias.
inline constexpr std::size_t sums_scale_input = 8;
inline constexpr std::size_t sums_zero_input = 9;
inline constexpr std::size_t late_bias_input = 10;
// For a residual of bytes.
inline constexpr std::size_t residual_scale_input = 11;
inline constexpr std::size_t residual_zero_input = 12;

}  // namespace troupe
