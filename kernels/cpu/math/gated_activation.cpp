#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/formulas.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

/// Each row is multiplied while its activation is still in the first-level cache.
Step prepare_gated_activation(Call& call) {
  const std::int64_t length = call.output_shape().back();
  const std::int64_t count = call.output_shape().element_count() / length;
  return [=, activate = finish_with(call.op<ops::GatedActivation>().activation, length),
          multiply = row_function(Formula::mul, DType::float32)](Call& each) {
    const Context& context = each.context();
    const auto rows_of = [&](std::size_t input) {
      if (each.input(input).is_contiguous() && each.input(input).size() == count * length)
        return std::pair(each.input(input), length);
      const Tensor whole = broadcast_to(each.input(input), each.output_shape());
      const Tensor rows = with_contiguous_rows(context, reshaped(context, whole, {count, length}));
      return std::pair(rows, rows.strides()[0]);
    };
    const auto [x, x_stride] = rows_of(0);
    const auto [factors, factor_stride] = rows_of(1);
    auto* const y = data_of<float>(each.output());
    context.for_each(count, 4 * length, [&](std::int64_t row) {
      float* const to = y + row * length;
      activate.function(
          {to, {data_of<float>(x) + row * x_stride}, {}, length, activate.parameters});
      multiply({to, {to, data_of<float>(factors) + row * factor_stride}, {}, length, {}});
    });
  };
}

}  // namespace

void add_gated_activation_kernel(KernelRegistry& registry) {
  registry.add_prepared<ops::GatedActivation>(prepare_gated_activation, Engine::simd);
}

}  // namespace troupe::kernels::cpu
