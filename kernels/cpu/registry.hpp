#pragma once

#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Every CPU kernel.
const KernelRegistry& registry();

/// Runs one operator once, for constant folding. Inputs that are left out are null.
std::vector<Tensor> evaluate(const Context& context, const ir::Op& op,
                             const std::vector<Tensor>& inputs, std::size_t output_count);

// One for each family.
void add_attention_kernels(KernelRegistry& registry);
void add_callback_kernel(KernelRegistry& registry);
void add_convolution_kernels(KernelRegistry& registry);
void add_elementwise_kernels(KernelRegistry& registry);
void add_indexing_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_normalization_kernels(KernelRegistry& registry);
void add_pattern_kernels(KernelRegistry& registry);
void add_pooling_kernels(KernelRegistry& registry);
void add_recurrent_kernels(KernelRegistry& registry);
void add_reduction_kernels(KernelRegistry& registry);
void add_resize_kernels(KernelRegistry& registry);
void add_sequence_kernels(KernelRegistry& registry);

}  // namespace troupe::kernels::cpu
