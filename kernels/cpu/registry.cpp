#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {

const KernelRegistry& registry() {
  // Never destroyed, because a runtime that is a static object may outlive it.
  static const KernelRegistry& all =
      *new KernelRegistry(Engine::native, {add_assembling_kernels,
                                           add_attention_kernels,
                                           add_grouped_attention_kernel,
                                           add_rotary_kernel,
                                           add_gated_activation_kernel,
                                           add_packed_gather_kernel,
                                           add_callback_kernel,
                                           add_convolution_kernels,
                                           add_convolution_chain_kernel,
                                           add_elementwise_kernels,
                                           add_indexing_kernels,
                                           add_matmul_kernels,
                                           add_normalization_kernels,
                                           add_fused_batch_norm_kernel,
                                           add_pattern_kernels,
                                           add_pooling_kernels,
                                           add_recurrent_kernels,
                                           add_reduction_kernels,
                                           add_resize_kernels,
                                           add_sequence_kernels,
                                           add_view_kernels,
                                           add_convolution_gradient_kernels,
                                           add_pooling_gradient_kernels,
                                           add_sparse_kernels,
                                           add_sparse_product_kernels,
                                           add_training_kernels,
                                           add_update_kernels,
                                           add_box_kernels,
                                           add_determinant_kernel,
                                           add_grid_sample_kernel,
                                           add_quantized_product_kernels,
                                           add_quantizer_kernels,
                                           add_random_kernels,
                                           add_sampling_kernel,
                                           add_selection_kernels,
                                           add_signal_kernels,
                                           add_text_kernels,
                                           add_regex_kernels,
                                           add_forest_kernel,
                                           add_label_kernels,
                                           add_packed_blocks_kernel});
  return all;
}

const KernelRegistry& registry_for(const ir::Node& node) {
  static const KernelRegistry& overloads =
      *new KernelRegistry(Engine::native, {add_sparse_overloads, add_sparse_product_overloads});
  return node.has_sparse_values() && overloads.has(node.op.def()) ? overloads : registry();
}

bool computes_in_float32(const ir::Node& node) {
  const DType dtype = node.input(0) != nullptr ? node.input(0)->type.dtype : DType::float32;
  return accumulator_of(dtype) == DType::float32;
}

std::vector<Tensor> evaluate(const Context& context, const ir::Op& op,
                             const std::vector<Tensor>& inputs, std::size_t output_count) {
  // The kernel is told of no constants, since packing them would not pay for one call.
  const ir::Node node{op, {}, ir::Edges(inputs.size())};
  Derivatives none;
  Blueprint blueprint(node, context, none);
  const Kernel kernel = registry().build(blueprint, Engine::any);

  Call call(op, kernel, context, inputs, output_count);
  call.prepare();
  call.run();
  std::vector<Tensor> outputs;
  for (const Value& output : call.outputs()) outputs.push_back(output.tensor());
  return outputs;
}

}  // namespace troupe::kernels::cpu
