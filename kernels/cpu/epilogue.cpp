#include "kernels/cpu/epilogue.hpp"

#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "messaging/strides.hpp"

namespace troupe::cpu {

Tensor finish_product(const Call& call, Tensor product, const ops::Activation& activation) {
  const Arithmetic math(call.context());
  if (call.has(residual_input))
    product = math(Formula::add, std::move(product), call.input(residual_input));
  const auto apply = [&](Formula formula) {
    return math(formula, std::move(product), RowParameters{activation.alpha, activation.beta});
  };
  switch (activation.kind) {
    using enum ops::Activation::Kind;
    case relu: return apply(Formula::relu);
    case leaky_relu: return apply(Formula::leaky_relu);
    case hard_sigmoid: return apply(Formula::hard_sigmoid);
    case hard_swish: return apply(Formula::hard_swish);
    case sigmoid: return apply(Formula::sigmoid);
    case swish: return apply(Formula::swish);
    case tanh: return apply(Formula::tanh);
    case gelu: return apply(Formula::gelu);
    case gelu_tanh: return apply(Formula::gelu_tanh);
    case clip:
      return math(Formula::clip, std::move(product), Tensor::scalar(activation.alpha),
                  Tensor::scalar(activation.beta));
    case none: break;
  }
  return product;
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

}  // namespace troupe::cpu
