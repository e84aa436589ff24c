#include "kernels/cpu/epilogue.hpp"

#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

using Kind = ops::Activation::Kind;

Formula formula_of(Kind kind) {
  switch (kind) {
    case Kind::relu: return Formula::relu;
    case Kind::leaky_relu: return Formula::leaky_relu;
    case Kind::hard_sigmoid: return Formula::hard_sigmoid;
    case Kind::hard_swish: return Formula::hard_swish;
    case Kind::sigmoid: return Formula::sigmoid;
    case Kind::swish: return Formula::swish;
    case Kind::tanh: return Formula::tanh;
    case Kind::gelu: return Formula::gelu;
    case Kind::gelu_tanh: return Formula::gelu_tanh;
    case Kind::clip:
    case Kind::none: break;
  }
  return Formula::clip;
}

}  // namespace

void activate(const ops::Activation& activation, std::span<float> values) {
  const auto& [kind, alpha, beta] = activation;
  if (kind == Kind::none) return;
  row_function(formula_of(kind), DType::float32)({values.data(),
                                                  {values.data(), &alpha, &beta},
                                                  {false, true, true},
                                                  std::ssize(values),
                                                  {alpha, beta}});
}

void activate(const Context& context, const ops::Activation& activation, std::span<float> values) {
  if (activation.kind == Kind::none) return;
  context.for_ranges(std::ssize(values), 4, [&](std::int64_t first, std::int64_t last) {
    activate(activation, values.subspan(first, last - first));
  });
}

Tensor finish_product(const Call& call, Tensor product, const ops::Activation& activation) {
  const Arithmetic math(call.context());
  if (call.has(residual_input)) {
    product = math(Formula::add, std::move(product), call.input(residual_input));
  }
  const auto& [kind, alpha, beta] = activation;
  if (kind == Kind::none) return product;
  if (kind == Kind::clip) {
    return math(Formula::clip, std::move(product), Tensor::scalar(alpha), Tensor::scalar(beta));
  }
  return math(formula_of(kind), std::move(product), RowParameters{alpha, beta});
}

Tensor product_destination(Call& call, const Strides& strides) {
  if (!call.has(residual_input)) return call.output(0, strides);
  const Shape& shape = call.output_shape();
  const Tensor& residual = call.input(residual_input);
  if (!call.has_destination(strides) && is_sole_owner(residual) && residual.shape() == shape &&
      same_layout(shape, residual.strides(), strides)) {
    return in_layout(call.context(), residual, strides);
  }
  Tensor destination = call.output(0, strides);
  copy(call.context(), residual, destination);
  return destination;
}

}  // namespace troupe::kernels::cpu
