#pragma once

// Convolutions of float32 on oneDNN, which takes any window, in up to three spatial axes.

#include "graph/ir/internal_ops.hpp"
#include "kernels/algorithm.hpp"
#include "kernels/convolving.hpp"

namespace troupe::kernels::cpu {

/// Conv, ConvTranspose or FusedConv, in the terms that they share.
struct Convolution {
  std::int64_t groups() const { return op.conv.group; }
  /// The output, before any residual.
  Shape product_shape(const Shape& input, const Shape& weights) const {
    return Shape{input[0], op.is_transposed ? weights[1] * groups() : weights[0]}.concat(
        ir::conv_geometry(op, input, weights).output);
  }

  ops::Convolving op;
  ops::Activation activation;
  Engine engine;
};

/// Packs constant weights once. Null for others, and if oneDNN has no primitive for them.
Kernel build_packed_on_onednn(const Convolution& conv, Blueprint& blueprint);

/// These are for weights that are packed on every call.
Verdict fits_onednn(const Convolution& conv, const OperandTypes& operands);
Step prepare_on_onednn(const Convolution& conv, Call& call);

}  // namespace troupe::kernels::cpu
