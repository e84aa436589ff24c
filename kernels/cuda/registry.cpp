#include "kernels/cuda/registry.hpp"

namespace troupe::kernels::cuda {

const KernelRegistry& registry() {
  // Never destroyed, because a runtime that is a static object may outlive it.
  static const KernelRegistry& all = *new KernelRegistry(
      Engine::cuda,
      {add_assembling_kernels, add_attention_kernels, add_cached_attention_kernel,
       add_convolution_kernels, add_elementwise_kernels, add_indexing_kernels, add_matmul_kernels,
       add_normalization_kernels, add_pooling_kernels, add_recurrent_kernels, add_reduction_kernels,
       add_resize_kernel, add_selection_kernels, add_training_kernels, add_view_kernels});
  return all;
}

}  // namespace troupe::kernels::cuda
