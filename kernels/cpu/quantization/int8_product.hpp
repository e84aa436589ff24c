#pragma once

#include "graph/ir/internal_ops.hpp"
#include "kernels/algorithm.hpp"

namespace troupe::kernels::cpu {

/// QuantizedConv or QuantizedMatMul, in the terms that they share.
struct Int8Product {
  ops::Conv conv;
  ops::Activation activation;
  bool is_matmul;
};

/// Our own, for matrices and for windows with one or two axes. Any weight is multiplied exactly.
Kernel build_int8_panels(const Int8Product& product, Blueprint& blueprint);

/// oneDNN's, which have none of the inputs after `y_zero_input`, and no residual for bytes. They
/// choose among algorithms of their own.
Kernel build_int8_on_onednn(const Int8Product& product, Blueprint& blueprint);

/// 0 for one that is left out.
inline std::uint8_t zero_point(const Call& call, std::size_t input) {
  return call.has(input) ? *data_of<std::uint8_t>(call.input(input)) : 0;
}

}  // namespace troupe::kernels::cpu
