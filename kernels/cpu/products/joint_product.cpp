#include "kernels/cpu/products/joint_product.hpp"

#include "kernels/copy.hpp"
#include "kernels/cpu/epilogue.hpp"

namespace troupe::kernels::cpu {
namespace {

std::int64_t rows_to_join(const Call& call, std::int64_t columns) {
  const Shape& x = call.input(0).shape();
  const Shape& y = call.output_shape();
  // A residual that is larger than the product takes a pass of its own.
  const std::int64_t rows = call.input(0).size() / x.back();
  return y.element_count() == rows * columns && y.rank() == x.rank() ? rows : 0;
}

void multiply_jointly(std::span<Call* const> calls, const PanelMatrix& weights, simd::Finish finish,
                      bool in_bytes) {
  const Call& first = *calls.front();
  const Context& context = first.context();
  const Tensor bias =
      first.has(bias_input) ? contiguous(context, first.input(bias_input)) : Tensor();
  std::vector<Tensor> inputs;
  std::vector<float*> ys;
  std::vector<const float*> residuals;
  inputs.reserve(calls.size());
  for (Call* const call : calls) {
    inputs.push_back(contiguous(context, call->input(0)));
    const Tensor& y = call->output();
    const Tensor* residual = call->has(residual_input) ? &call->input(residual_input) : nullptr;
    if (residual != nullptr && (residual->size() != y.size() || !residual->is_contiguous()))
      copy(context, *std::exchange(residual, &y), y);
    for (std::int64_t at = 0; at < y.size(); at += weights.columns()) {
      ys.push_back(data_of<float>(y) + at);
      if (residual != nullptr) residuals.push_back(data_of<float>(*residual) + at);
    }
  }
  finish.bias = bias ? data_of<float>(bias) : nullptr;
  finish.ys = ys.data();
  finish.residuals = residuals.empty() ? nullptr : residuals.data();
  weights.multiply(context, stack_rows(context, inputs), finish, in_bytes);
}

}  // namespace

std::optional<JointKernel> joint_product(const Blueprint& blueprint,
                                         std::shared_ptr<const PanelMatrix> weights,
                                         const ops::Activation& activation, bool in_bytes) {
  const ir::Edge* const bias = blueprint.input(bias_input);
  if (bias != nullptr && !bias->constant) return std::nullopt;
  const std::int64_t columns = weights->columns();
  const std::size_t bytes = weights->bytes();
  return JointKernel{
      bytes, [columns](const Call& call) { return rows_to_join(call, columns); },
      [weights = std::move(weights), finish = finish_with(activation, columns), in_bytes](
          std::span<Call* const> calls) { multiply_jointly(calls, *weights, finish, in_bytes); }};
}

}  // namespace troupe::kernels::cpu
