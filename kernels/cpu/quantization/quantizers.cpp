// Between float32 and uint8, with one scale. Every other case runs as the operator's definition.

#include <algorithm>
#include <cmath>

#include "graph/passes/quantized.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/simd/simd.hpp"

namespace troupe::kernels::cpu {
namespace {

simd::Quantizer given_quantizer(const Call& call) {
  return {*data_of<float>(call.input(1)),
          call.has(2) ? static_cast<float>(*data_of<std::uint8_t>(call.input(2))) : 0};
}

/// A node that is only evaluated has no edges to judge by. The passes do that to plain ones alone.
bool suits_quantizer(const ir::Node& node) {
  return node.input(0) == nullptr || ir::is_plain_quantizer(node);
}

Tensor dense_input(const Call& call) {
  const Tensor& x = call.input(0);
  return in_layout(call.context(), x, layout_like(x.shape(), x));
}

template <class From, class Rule, class To>
void convert_with(Call& call, const Tensor& x, std::type_identity_t<Rule> rule,
                  void (*convert)(std::span<const From>, Rule, To*)) {
  const From* const source = data_of<From>(x);
  To* const target = data_of<To>(call.output(0, layout_like(x.shape(), x)));
  call.context().for_ranges(x.size(), 1, [&](std::int64_t first, std::int64_t last) {
    convert({source + first, source + last}, rule, target + first);
  });
}

void quantize_over_range(Call& call) {
  const Tensor x = dense_input(call);
  const auto [least, most] =
      simd::range_with_zero({data_of<float>(x), static_cast<std::size_t>(x.size())});
  const float scale = most == least ? 1 : (most - least) / 255;
  const float zero = std::fmin(std::fmax(std::nearbyint(-least / scale), 0.0F), 255.0F);
  convert_with(call, x, {scale, zero}, simd::quantize);
  *data_of<float>(call.output(1)) = scale;
  *data_of<std::uint8_t>(call.output(2)) = static_cast<std::uint8_t>(zero);
}

}  // namespace

void add_quantizer_kernels(KernelRegistry& registry) {
  registry
      .add<ops::QuantizeLinear>([](Call& call) {
        convert_with(call, dense_input(call), given_quantizer(call), simd::quantize);
      })
      .only_if(suits_quantizer);
  registry
      .add<ops::DequantizeLinear>([](Call& call) {
        convert_with(call, dense_input(call), given_quantizer(call), simd::dequantize);
      })
      .only_if(suits_quantizer);
  registry.add<ops::ByteTable>([](Call& call) {
    const Tensor table = contiguous(call.context(), call.input(1));
    convert_with(call, dense_input(call), data_of<std::uint8_t>(table), simd::look_up);
  });
  registry.add<ops::DynamicQuantizeLinear>(quantize_over_range);
}

}  // namespace troupe::kernels::cpu
