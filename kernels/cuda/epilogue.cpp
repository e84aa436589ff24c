#include "kernels/cuda/epilogue.hpp"

#include "graph/ir/dims.hpp"
#include "kernels/cuda/formulas.hpp"
#include "kernels/cuda/map.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {

Tensor Epilogue::apply(const Context& context, const Tensor& product) const {
  if (is_empty()) return product;
  const Shape shape = residual ? ir::broadcast(product.shape(), residual.shape()) : product.shape();
  const auto or_zero = [](const Tensor& term) { return term ? term : Tensor::scalar(0.0F); };
  return map(context, shape == product.shape() ? product : context.allocate(product.dtype(), shape),
             fmt::format("[](auto x) {{ return {}; }}(x0 + x1 + x2 * x3)", formula_of(activation)),
             {product, or_zero(bias), or_zero(residual), Tensor::scalar(residual_scale)});
}

}  // namespace troupe::kernels::cuda
