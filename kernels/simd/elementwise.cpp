// Elementwise functions on vectors.

#include "kernels/simd/simd.hpp"
#include "messaging/tensor/dtypes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Reads an input a vector at a time. One that repeats is spread over a vector's worth of memory
/// and read there over and over, so that a single loop serves every kind of broadcast.
template <class D>
class Reader {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Reader(const Row& row, std::size_t input)
      : data_(static_cast<const T*>(row.in[input])),
        index_mask_(row.repeats[input] ? 0 : ~std::size_t{0}) {
    if (!row.repeats[input]) return;
    hn::StoreU(hn::Set(D(), *data_), D(), spread_);
    data_ = spread_;
  }

  HWY_INLINE hn::Vec<D> at(std::size_t index, std::size_t count) const {
    const T* const first = data_ + (index & index_mask_);
    return count == hn::Lanes(D()) ? hn::LoadU(D(), first) : hn::LoadN(D(), first, count);
  }

 private:
  const T* data_;
  std::size_t index_mask_;
  T spread_[hn::MaxLanes(D())];  // NOLINT(modernize-avoid-c-arrays)
};

/// A byte of 0 or 1 for each lane of `D`.
template <class D>
using TruthTag = hn::Rebind<std::uint8_t, D>;

template <class D>
HWY_INLINE auto to_truth(hn::Mask<D> mask) {
  const hn::RebindToUnsigned<D> bits;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(bits, mask), hn::Set(bits, 1));
  if constexpr (sizeof(hn::TFromD<D>) == 1)
    return ones;
  else
    return hn::TruncateTo(TruthTag<D>(), ones);
}

/// Writes `compute(index, count)` for each vector of the row.
template <class Compute>
HWY_INLINE void fill(const Row& row, const Compute& compute) {
  using D = hn::DFromV<decltype(compute(0, 0))>;
  auto* const out = static_cast<hn::TFromD<D>*>(row.out);
  const auto length = static_cast<std::size_t>(row.length);
  const std::size_t step = hn::Lanes(D());
  std::size_t index = 0;
  for (; index + step <= length; index += step) hn::StoreU(compute(index, step), D(), out + index);
  if (index < length) hn::StoreN(compute(index, length - index), D(), out + index, length - index);
}

/// The functions of one operand. `alpha` and `beta` are the row's parameters.
template <Formula formula, class V>
HWY_INLINE auto evaluate_unary(V x, V alpha, V beta) {
  using enum Formula;
  const hn::DFromV<V> d;
  using T = hn::TFromV<V>;
  [[maybe_unused]] const V zero = hn::Zero(d);
  [[maybe_unused]] const V one = hn::Set(d, 1);
  // Comparisons rather than Min and Max, so that NaN comes through.
  [[maybe_unused]] const auto unit_clamp = [&](V v) HWY_ATTR {
    return hn::IfThenElse(v > one, one, hn::IfThenZeroElse(v < zero, v));
  };
  // clang-format off
  if constexpr (formula == abs && std::is_unsigned_v<T>) return x;
  else if constexpr (formula == abs) return hn::Abs(x);
  else if constexpr (formula == neg) return hn::Neg(x);
  else if constexpr (formula == bit_not) return hn::Not(x);
  else if constexpr (formula == logical_not) return hn::Xor(x, one);
  else if constexpr (formula == is_nan) return to_truth<hn::DFromV<V>>(hn::IsNaN(x));
  else if constexpr (formula == ceil) return hn::Ceil(x);
  else if constexpr (formula == floor) return hn::Floor(x);
  else if constexpr (formula == round) return hn::Round(x);
  else if constexpr (formula == sqrt) return hn::Sqrt(x);
  else if constexpr (formula == reciprocal) return one / x;
  else if constexpr (formula == relu) return hn::IfThenZeroElse(x < zero, x);
  else if constexpr (formula == leaky_relu) return hn::IfThenElse(x < zero, x * alpha, x);
  else if constexpr (formula == hard_sigmoid) return unit_clamp(hn::MulAdd(x, alpha, beta));
  else if constexpr (formula == hard_swish) return x * unit_clamp(hn::MulAdd(x, hn::Set(d, T{1} / 6), hn::Set(d, T{0.5})));
  else if constexpr (formula == exp) return HWY_NAMESPACE::exp(x);
  else if constexpr (formula == erf) return HWY_NAMESPACE::erf(x);
  else if constexpr (formula == tanh) return HWY_NAMESPACE::tanh(x);
  else if constexpr (formula == gelu) return HWY_NAMESPACE::gelu(x);
  else if constexpr (formula == gelu_tanh) return HWY_NAMESPACE::gelu_tanh(x);
  else if constexpr (formula == sigmoid) return HWY_NAMESPACE::sigmoid(x);
  else if constexpr (formula == swish) return HWY_NAMESPACE::swish(x, alpha);
  // clang-format on
}

/// `a` if it is NaN or beats `b`.
template <class V, class M>
HWY_INLINE V keep_nan_or(V a, M wins, V b) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) wins = hn::Or(wins, hn::IsNaN(a));
  return hn::IfThenElse(wins, a, b);
}

template <Formula formula, class V>
HWY_INLINE auto evaluate_binary(V a, V b) {
  using enum Formula;
  using D = hn::DFromV<V>;
  // clang-format off
  if constexpr (formula == add) return a + b;
  else if constexpr (formula == sub) return a - b;
  else if constexpr (formula == mul) return a * b;
  else if constexpr (formula == div) return a / b;
  else if constexpr (formula == max) return keep_nan_or(a, a > b, b);
  else if constexpr (formula == min) return keep_nan_or(a, a < b, b);
  else if constexpr (formula == prelu) return hn::IfThenElse(a < hn::Zero(D()), a * b, a);
  else if constexpr (formula == relu_gradient) return hn::IfThenElseZero(b > hn::Zero(D()), a);
  else if constexpr (formula == sigmoid_gradient) return a * hn::NegMulAdd(b, b, b);
  else if constexpr (formula == tanh_gradient) return a * hn::NegMulAdd(b, b, hn::Set(D(), 1));
  else if constexpr (formula == bit_and) return hn::And(a, b);
  else if constexpr (formula == bit_or) return hn::Or(a, b);
  else if constexpr (formula == bit_xor) return hn::Xor(a, b);
  else if constexpr (formula == equal) return to_truth<D>(a == b);
  else if constexpr (formula == greater) return to_truth<D>(a > b);
  else if constexpr (formula == greater_or_equal) return to_truth<D>(a >= b);
  else if constexpr (formula == less) return to_truth<D>(a < b);
  else if constexpr (formula == less_or_equal) return to_truth<D>(a <= b);
  // clang-format on
}

template <Formula formula, class D, class First>
HWY_INLINE hn::Vec<D> evaluate_ternary(First a, hn::Vec<D> b, hn::Vec<D> c) {
  if constexpr (formula == Formula::mul_add) {
    return hn::MulAdd(a, b, c);
  } else if constexpr (formula == Formula::clip) {
    const hn::Vec<D> raised = hn::IfThenElse(a < b, b, a);
    return hn::IfThenElse(raised > c, c, raised);
  } else if constexpr (sizeof(hn::TFromD<D>) == 1) {
    return hn::IfThenElse(a == hn::Zero(D()), c, b);
  } else {
    return hn::IfThenElse(hn::PromoteTo(D(), a) == hn::Zero(D()), c, b);
  }
}

template <Formula formula, class T>
void apply(const Row& row) {
  using D = hn::ScalableTag<T>;
  const Reader<std::conditional_t<formula == Formula::where, TruthTag<D>, D>> a(row, 0);
  if constexpr (formula < Formula::add) {
    const auto alpha = hn::Set(D(), static_cast<T>(row.parameters.alpha));
    const auto beta = hn::Set(D(), static_cast<T>(row.parameters.beta));
    fill(row, [&](std::size_t i, std::size_t n)
                  HWY_ATTR { return evaluate_unary<formula>(a.at(i, n), alpha, beta); });
  } else if constexpr (formula < Formula::clip) {
    const Reader<D> b(row, 1);
    fill(row, [&](std::size_t i, std::size_t n)
                  HWY_ATTR { return evaluate_binary<formula>(a.at(i, n), b.at(i, n)); });
  } else {
    const Reader<D> b(row, 1);
    const Reader<D> c(row, 2);
    fill(row, [&](std::size_t i, std::size_t n) HWY_ATTR {
      return evaluate_ternary<formula, D>(a.at(i, n), b.at(i, n), c.at(i, n));
    });
  }
}

/// Which dtypes have a vector form of some formulas.
template <class Types, Formula... formulas>
struct Entry;

template <class... Types, Formula... formulas>
struct Entry<TypeList<Types...>, formulas...> {
  static RowFunction find(Formula formula, DType dtype) {
    RowFunction found = nullptr;
    ((found = formula == formulas ? for_dtype<formulas>(dtype) : found), ...);
    return found;
  }

  template <Formula formula>
  static RowFunction for_dtype(DType dtype) {
    RowFunction found = nullptr;
    ((found = dtype == dtype_of<Types> ? apply<formula, Types> : found), ...);
    return found;
  }
};

DType unsigned_like(DType dtype) {
  switch (bit_width(dtype)) {
    case 8: return DType::uint8;
    case 16: return DType::uint16;
    case 32: return DType::uint32;
    case 64: return DType::uint64;
    default: return DType::undefined;
  }
}

RowFunction find_row_function(Formula formula, DType dtype) {
  using enum Formula;
  using Unsigned = TypeList<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;
  using Signed = TypeList<float, double, std::int8_t, std::int16_t, std::int32_t, std::int64_t>;
  if (dtype == DType::boolean) dtype = DType::uint8;

  // These give the same bits with or without a sign, so one function serves both.
  using OnBits = Entry<Unsigned, add, sub, mul, equal, bit_and, bit_or, bit_xor, bit_not, where>;
  if (is_integer(dtype) || formula == where) {
    if (const RowFunction found = OnBits::find(formula, unsigned_like(dtype))) return found;
  }
  for (const auto find : {
           Entry<TypeList<float>, exp, erf, tanh, gelu, gelu_tanh, sigmoid, swish>::find,
           Entry<FloatTypes, add, sub, mul, div, equal, mul_add, prelu, ceil, floor, round, sqrt,
                 reciprocal, leaky_relu, hard_sigmoid, hard_swish, relu_gradient, sigmoid_gradient,
                 tanh_gradient, is_nan>::find,
           Entry<Signed, neg, relu>::find,
           Entry<NumberTypes, abs, max, min, clip, greater, greater_or_equal, less,
                 less_or_equal>::find,
           Entry<TypeList<std::uint8_t>, logical_not>::find,
       }) {
    if (const RowFunction found = find(formula, dtype)) return found;
  }
  return nullptr;
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(find_row_function);

RowFunction row_function(Formula formula, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_row_function)(formula, dtype);
}

}  // namespace troupe::kernels::cpu::simd
#endif
