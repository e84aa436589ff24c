#include "kernels/cpu/reduce.hpp"

#include <limits>

#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "messaging/dtypes.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

/// What a reduction of no elements gives. Casting clamps an infinity to the dtype's extreme.
Tensor identity_of(Formula formula, DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double value = formula == Formula::mul ? 1 : 0;
  if (formula == Formula::min) value = infinity;
  if (formula == Formula::max && dtype != DType::boolean) value = -infinity;
  return Tensor::scalar(value).cast(dtype);
}

Tensor reduce_axis(const Arithmetic& math, Formula formula, Tensor x, std::size_t axis) {
  for (std::int64_t length = x.shape()[axis]; length > 1; length /= 2) {
    const std::int64_t half = length / 2;
    Tensor folded = math(formula, narrow(x, axis, 0, half), narrow(x, axis, half, half));
    if (length % 2 != 0)
      math.accumulate(formula, narrow(folded, axis, 0, 1), narrow(x, axis, length - 1, 1));
    x = std::move(folded);
  }
  return x;
}

}  // namespace

Tensor reduce(const Context& context, Formula formula, Tensor x, ir::AxisSet axes) {
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (axes[axis]) shape[axis] = 1;
  }
  if (x.size() == 0) {
    Tensor result = context.allocate(x.dtype(), shape);
    copy(context, identity_of(formula, x.dtype()), result);
    return result;
  }
  // Outer axes first, while the rows are still long.
  const Arithmetic math(context);
  for (const std::int64_t axis : memory_order(x.strides())) {
    if (axes[axis]) x = reduce_axis(math, formula, std::move(x), axis);
  }
  return x;
}

Tensor mean(const Context& context, const Tensor& x, ir::AxisSet axes) {
  double count = 1;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis]) count *= static_cast<double>(x.shape()[axis]);
  }
  return Arithmetic(context)(Formula::div, reduce(context, Formula::add, x, axes), count);
}

}  // namespace troupe::kernels::cpu
