#include "kernels/cuda/epilogue.hpp"

#include "graph/ir/dims.hpp"
#include "kernels/cuda/map.hpp"

namespace troupe::kernels::cuda {

static_assert(static_cast<int>(device::Activation::gelu_tanh) ==
              static_cast<int>(ops::Activation::Kind::gelu_tanh));

Tensor Epilogue::apply(const Context& context, const Tensor& product) const {
  if (is_empty()) return product;
  const Shape shape = residual ? ir::broadcast(product.shape(), residual.shape()) : product.shape();
  const auto or_zero = [](const Tensor& term) { return term ? term : Tensor::scalar(0.0F); };
  return map(context, shape == product.shape() ? product : context.allocate(product.dtype(), shape),
             "activate<Wide<T>>(Activation(x4), x0 + x1 + x2 * x3, x5, x6)",
             {product, or_zero(bias), or_zero(residual), Tensor::scalar(residual_scale),
              static_cast<std::int64_t>(activation.kind), Tensor::scalar(activation.alpha),
              Tensor::scalar(activation.beta)});
}

}  // namespace troupe::kernels::cuda
