#pragma once

#include "kernels/kernel.hpp"

namespace troupe::kernels::cuda {

/// Every CUDA kernel. Their queue must be a `Stream`.
const KernelRegistry& registry();

inline bool gives_floats(const ir::Node& node) {
  return dtypes::floats.contains(node.outputs[0]->type.dtype);
}

/// Null for one that is left out.
inline Tensor optional_input(const Call& call, std::size_t index) {
  return call.has(index) ? call.input(index) : Tensor();
}

// One for each family.
void add_attention_kernels(KernelRegistry& registry);
void add_cached_attention_kernel(KernelRegistry& registry);
void add_convolution_kernels(KernelRegistry& registry);
void add_elementwise_kernels(KernelRegistry& registry);
void add_indexing_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_normalization_kernels(KernelRegistry& registry);
void add_pooling_kernels(KernelRegistry& registry);
void add_recurrent_kernels(KernelRegistry& registry);
void add_reduction_kernels(KernelRegistry& registry);
void add_resize_kernel(KernelRegistry& registry);
void add_selection_kernels(KernelRegistry& registry);
void add_training_kernels(KernelRegistry& registry);

}  // namespace troupe::kernels::cuda
