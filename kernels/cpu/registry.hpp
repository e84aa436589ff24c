#pragma once

#include "graph/passes/passes.hpp"
#include "kernels/kernel.hpp"

namespace troupe::kernels::cpu {

/// Every CPU kernel.
const KernelRegistry& registry();
/// The same, unless the node has sparse values and its operator other kernels for those.
const KernelRegistry& registry_for(const ir::Node& node);

/// Runs one operator once, for constant folding. Inputs that are left out are null.
std::vector<Tensor> evaluate(const Context& context, const ir::Op& op,
                             const std::vector<Tensor>& inputs, std::size_t output_count);

/// Whether a node computes in float32, or may.
bool computes_in_float32(const ir::Node& node);

ir::Int8Support int8_support();
/// Whether convolutions in bfloat16 run on our own kernels, which multiply pairs.
bool convolves_pairs();

/// Gives an operator a kernel of each of the `tuned` engines and of `native`, from a first stage
/// that is told which. The tuned ones take only the nodes that `suits_tuned` accepts.
template <class Op, class Result, class Argument>
void add_for_engines(KernelRegistry& registry, Result (*stage)(Argument&, Engine),
                     std::initializer_list<Engine> tuned,
                     bool (*suits_tuned)(const ir::Node&) = computes_in_float32) {
  const auto add = [&](Engine engine) -> KernelRegistry::Entry& {
    const std::function<Result(Argument&)> bound = [=](Argument& given) {
      return stage(given, engine);
    };
    return registry.insert(typeid(Op), bound, engine);
  };
  for (const Engine engine : tuned) add(engine).only_if(suits_tuned);
  add(Engine::native);
}

// One for each family.
void add_attention_kernels(KernelRegistry& registry);
void add_box_kernels(KernelRegistry& registry);
void add_callback_kernel(KernelRegistry& registry);
void add_convolution_kernels(KernelRegistry& registry);
void add_convolution_chain_kernel(KernelRegistry& registry);
void add_convolution_gradient_kernels(KernelRegistry& registry);
void add_determinant_kernel(KernelRegistry& registry);
void add_elementwise_kernels(KernelRegistry& registry);
void add_forest_kernel(KernelRegistry& registry);
void add_fused_batch_norm_kernel(KernelRegistry& registry);
void add_gated_activation_kernel(KernelRegistry& registry);
void add_grid_sample_kernel(KernelRegistry& registry);
void add_grouped_attention_kernel(KernelRegistry& registry);
void add_indexing_kernels(KernelRegistry& registry);
void add_label_kernels(KernelRegistry& registry);
void add_matmul_kernels(KernelRegistry& registry);
void add_normalization_kernels(KernelRegistry& registry);
void add_packed_gather_kernel(KernelRegistry& registry);
void add_packed_blocks_kernel(KernelRegistry& registry);
void add_pattern_kernels(KernelRegistry& registry);
void add_pooling_kernels(KernelRegistry& registry);
void add_pooling_gradient_kernels(KernelRegistry& registry);
void add_quantized_product_kernels(KernelRegistry& registry);
void add_quantizer_kernels(KernelRegistry& registry);
void add_random_kernels(KernelRegistry& registry);
void add_recurrent_kernels(KernelRegistry& registry);
void add_reduction_kernels(KernelRegistry& registry);
void add_regex_kernels(KernelRegistry& registry);
void add_resize_kernels(KernelRegistry& registry);
void add_rotary_kernel(KernelRegistry& registry);
void add_sampling_kernel(KernelRegistry& registry);
void add_selection_kernels(KernelRegistry& registry);
void add_sequence_kernels(KernelRegistry& registry);
void add_signal_kernels(KernelRegistry& registry);
void add_sparse_kernels(KernelRegistry& registry);
void add_sparse_product_kernels(KernelRegistry& registry);
void add_text_kernels(KernelRegistry& registry);
void add_training_kernels(KernelRegistry& registry);
void add_update_kernels(KernelRegistry& registry);

// For operators that have dense kernels too.
void add_sparse_overloads(KernelRegistry& registry);
void add_sparse_product_overloads(KernelRegistry& registry);

}  // namespace troupe::kernels::cpu
