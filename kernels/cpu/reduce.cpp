#include "kernels/cpu/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/ops/math/reductions.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/simd/lines.hpp"
#include "kernels/simd/panels.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"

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

/// A dense tensor as [outer, summed, inner] in memory.
struct Summation {
  std::int64_t outer = 1;
  std::int64_t summed = 1;
  std::int64_t inner = 1;
};

/// Nothing unless the axes are neighbours in memory.
std::optional<Summation> summation_of(const Tensor& x, ir::AxisSet axes) {
  if (x.dtype() != DType::float32 || !is_dense(x.shape(), x.strides())) return {};
  Summation sum;
  for (const std::int64_t axis : memory_order(x.strides())) {
    const std::int64_t length = x.shape()[axis];
    if (axes[axis] && length > 1 && sum.inner > 1) return {};
    (axes[axis] ? sum.summed : sum.summed > 1 ? sum.inner : sum.outer) *= length;
  }
  return sum;
}

/// Sums stretches, and then the sums of those, so that no chain is long enough to lose much.
void sum_in_stretches(const Context& context, const float* terms, const Summation& sum,
                      float* sums) {
  const auto [outer, summed, inner] = sum;
  const std::int64_t longest = inner == 1 ? 1024 : 128;
  const std::int64_t stretches = (summed + longest - 1) / longest;
  const Tensor room =
      stretches > 1 ? context.allocate(DType::float32, {outer, stretches, inner}) : Tensor();
  float* const partial = room ? data_of<float>(room) : sums;
  context.for_each(outer * stretches, summed / stretches * inner / 2 + 1, [&](std::int64_t index) {
    const std::int64_t top = index % stretches * longest;
    const float* const from = terms + (index / stretches * sum.summed + top) * sum.inner;
    const std::int64_t count = std::min(longest, sum.summed - top);
    if (sum.inner == 1)
      partial[index] = simd::sum(from, count);
    else
      simd::add_up({from, sum.inner, count, sum.inner}, partial + index * sum.inner);
  });
  if (room) sum_in_stretches(context, partial, {outer, stretches, inner}, sums);
}

}  // namespace

Tensor reduce(const Context& context, Formula formula, Tensor x, ir::AxisSet axes) {
  const Shape shape = ir::reduced_shape(x.shape(), axes);
  if (x.size() == 0) {
    Tensor result = context.allocate(x.dtype(), shape);
    copy(context, identity_of(formula, x.dtype()), result);
    return result;
  }
  // Rows too short for a vector are better folded.
  if (const auto sum = formula == Formula::add ? summation_of(x, axes) : std::nullopt;
      sum && sum->summed > 1 && (sum->inner == 1 || sum->inner >= simd::vector_width())) {
    Tensor result = context.allocate(x.dtype(), shape, layout_like(shape, x));
    sum_in_stretches(context, data_of<float>(x), *sum, data_of<float>(result));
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

Tensor euclidean_norm(const Context& context, const Tensor& x, ir::AxisSet axes) {
  using enum Formula;
  const Arithmetic math(context);
  const auto norm_of = [&](const Tensor& terms) {
    return math(sqrt, reduce(context, add, math(mul, terms, terms), axes));
  };
  Tensor plain = contiguous(context, norm_of(x));
  return dispatch(FloatTypes{}, x.dtype(), [&]<class T>() -> Tensor {
    using Limits = std::numeric_limits<T>;
    const T least = std::sqrt(Limits::min() / Limits::epsilon());
    const auto is_in_doubt = [&](T norm) { return norm < least || std::isinf(norm); };
    if (std::ranges::none_of(plain.values<T>(), is_in_doubt)) return std::move(plain);
    const Tensor peak = reduce(context, max, math(abs, x), axes);
    const Tensor unit = math(max, math(min, peak, Limits::max()), Limits::min());
    return math(mul, norm_of(math(div, x, unit)), unit);
  });
}

}  // namespace troupe::kernels::cpu
