#include "kernels/cpu/quantization/int8_product.hpp"

#include "kernels/cpu/onednn/primitive.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

constexpr auto own_int8_algorithms = std::to_array<Algorithm<Int8Product>>({
    {"panels-int8", nullptr, nullptr, build_int8_panels},
});

Kernel build_int8(const Int8Product& product, Blueprint& blueprint) {
  return int8_support().has_own_kernel(blueprint.input(1)->constant->shape())
             ? build_from(own_int8_algorithms, product, blueprint)
             : build_int8_on_onednn(product, blueprint);
}

}  // namespace

ir::Int8Support int8_support() {
  // Without VNNI, oneDNN adds each pair of products in 16 bits.
  using enum dnnl::cpu_isa;
  const dnnl::cpu_isa isa = dnnl::get_effective_cpu_isa();
  const bool saturates = isa == sse41 || isa == avx || isa == avx2 || isa == avx512_core;
  return {.largest_weight = saturates ? 64 : 128,
          // Only oneDNN drives matrix units.
          .has_own_kernels = !onednn::has_instructions(avx512_core_amx)};
}

void add_quantized_product_kernels(KernelRegistry& registry) {
  registry.add_built<ops::QuantizedConv>(
      [](Blueprint& blueprint) {
        const auto& op = blueprint.op<ops::QuantizedConv>();
        return build_int8({op.conv, op.activation, false}, blueprint);
      },
      Engine::simd);
  registry.add_built<ops::QuantizedMatMul>(
      [](Blueprint& blueprint) {
        const ops::Conv pointwise;
        return build_int8({pointwise, blueprint.op<ops::QuantizedMatMul>().activation, true},
                          blueprint);
      },
      Engine::simd);
}

}  // namespace troupe::kernels::cpu
