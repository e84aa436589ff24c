#include "kernels/cuda/ops/products.hpp"
#include "kernels/cuda/ops/stored_weights.hpp"
#include "kernels/cuda/registry.hpp"

namespace troupe::kernels::cuda {
namespace {

Tensor flipped_if(bool flip, const Tensor& matrix) { return flip ? flipped(matrix) : matrix; }

void matmul(Call& call) {
  call.set_output(0, multiply(call.context(), call.input(0), call.input(1)));
}

void fused_matmul(Call& call) {
  const auto& op = call.op<ops::FusedMatMul>();
  call.set_output(
      0, multiply(call.context(), call.input(0), flipped_if(op.weights_transposed, call.input(1)),
                  {optional_input(call, bias_input), optional_input(call, residual_input),
                   op.activation}));
}

void gemm(Call& call) {
  const auto& op = call.op<ops::Gemm>();
  Epilogue epilogue{.residual_scale = op.beta};
  if (call.has(2) && op.beta != 0) {
    const Tensor& c = call.input(2);
    const std::int64_t columns = call.output_shape()[1];
    const bool is_bias =
        op.beta == 1 && (c.shape() == Shape{columns} || c.shape() == Shape{1, columns});
    (is_bias ? epilogue.bias : epilogue.residual) = c;
  }
  call.set_output(0, multiply(call.context(), flipped_if(op.trans_a, call.input(0)),
                              flipped_if(op.trans_b, call.input(1)), epilogue, op.alpha));
}

/// A product that falls back on `step` unless its weights are stored in fewer bits.
KernelRegistry::Builder stored_or(void (*step)(Call&)) {
  return [step](Blueprint& blueprint) -> Kernel {
    if (Kernel stored = build_stored_product(blueprint)) return stored;
    return [step](Call& /*call*/) { return step; };
  };
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  registry.add_built<ops::MatMul>(stored_or(matmul))
      .only_if(gives_floats)
      .halves(ir::Halves::always);
  registry.add_built<ops::FusedMatMul>(stored_or(fused_matmul)).halves(ir::Halves::always);
  registry.add_built<ops::Gemm>(stored_or(gemm)).only_if(gives_floats).halves(ir::Halves::always);
}

}  // namespace troupe::kernels::cuda
