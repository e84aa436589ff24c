#include "kernels/cpu/epilogue.hpp"

#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/strides.hpp"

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

Tensor dense_bias(const Call& call) {
  return call.has(bias_input) ? contiguous(call.context(), call.input(bias_input)) : Tensor();
}

const float* floats_or_null(const Tensor& tensor) {
  return tensor ? data_of<float>(tensor) : nullptr;
}

/// In place, for a dense tensor of float32.
void activate(const Context& context, const ops::Activation& activation, const Tensor& tensor) {
  if (activation.kind == Kind::none) return;
  const RowFunction function = row_function(formula_of(activation.kind), DType::float32);
  auto* const values = data_of<float>(tensor);
  context.for_ranges(tensor.size(), 4, [&](std::int64_t first, std::int64_t last) {
    function({&values[first],
              {&values[first], &activation.alpha, &activation.beta},
              {false, true, true},
              last - first,
              {activation.alpha, activation.beta}});
  });
}

}  // namespace

simd::Finish finish_with(const ops::Activation& activation, std::int64_t columns) {
  const auto& [kind, alpha, beta] = activation;
  if (kind == Kind::none) return {.stride = columns};
  if (kind == Kind::relu) return {.stride = columns, .clips = true, .least = 0};
  if (kind == Kind::clip) return {.stride = columns, .clips = true, .least = alpha, .most = beta};
  return {.stride = columns,
          .function = row_function(formula_of(kind), DType::float32),
          .parameters = {alpha, beta}};
}

bool outgrows_cache(const Call& call) {
  constexpr std::size_t most_cached = 4 << 20;
  const Tensor& x = call.input(0);
  return byte_size(x.dtype(), x.size()) +
             byte_size(call.output_dtype(), call.output_shape().element_count()) >
         most_cached;
}

void aim_at(const Tensor& y, simd::Finish& finish) {
  if (y.dtype() == DType::float32) {
    finish.y = data_of<float>(y);
  } else {
    finish.narrow_y = reinterpret_cast<std::uint16_t*>(data_of(y));
  }
}

Tensor finish_product(const Call& call, Tensor product, const ops::Activation& activation) {
  return finish_product(call.context(), std::move(product),
                        call.has(residual_input) ? call.input(residual_input) : Tensor(),
                        activation);
}

Tensor finish_product(const Context& context, Tensor product, const Tensor& residual,
                      const ops::Activation& activation) {
  const Arithmetic math(context);
  if (residual) {
    const Tensor addend = converted(context, residual, product.dtype());
    product = math(Formula::add, std::move(product), addend);
  }
  const auto& [kind, alpha, beta] = activation;
  if (kind == Kind::none) return product;
  if (kind == Kind::clip) {
    return math(Formula::clip, std::move(product), Tensor::scalar(alpha), Tensor::scalar(beta));
  }
  return math(formula_of(kind), std::move(product), RowParameters{alpha, beta});
}

Epilogue Epilogue::of_matrices(const Call& call, const Shape& product,
                               const ops::Activation& activation) {
  return {call, product, row_major(product), product.back(), activation};
}

Epilogue Epilogue::of_images(const Call& call, const Shape& product,
                             const ops::Activation& activation) {
  return {call, product, channels_last(product), product[1], activation};
}

Epilogue::Epilogue(const Call& call, const Shape& product, const Strides& strides,
                   std::int64_t columns, const ops::Activation& activation)
    : product_(product),
      strides_(strides),
      activation_(activation),
      fuses_(product == call.output_shape()),
      accumulates_(fuses_ && call.has(residual_input)),
      finish_(finish_with(fuses_ ? activation : ops::Activation{}, columns)) {
  finish_.streams = outgrows_cache(call);
}

Epilogue Epilogue::apart() const {
  Epilogue other = *this;
  other.fuses_ = other.accumulates_ = false;
  other.finish_ = finish_with({}, finish_.stride);
  return other;
}

Tensor Epilogue::destination(Call& call) const {
  if (!fuses_) return call.context().allocate(DType::float32, product_, strides_);
  if (accumulates_ && !call.has_destination(strides_)) {
    const Tensor& residual = call.input(residual_input);
    if (is_sole_owner(residual) && residual.dtype() == call.output_dtype() &&
        residual.shape() == product_ && same_layout(product_, residual.strides(), strides_)) {
      return in_layout(call.context(), residual, strides_);
    }
  }
  return call.output(0, strides_);
}

void Epilogue::conclude(Call& call, Tensor y) const {
  call.set_output(0, fuses_ ? std::move(y) : finish_product(call, std::move(y), activation_));
}

void Epilogue::run(Call& call, FunctionRef<void(const simd::Finish&)> multiply) const {
  const Tensor bias = dense_bias(call);
  Tensor y = destination(call);
  simd::Finish finish = finish_;
  aim_at(y, finish);
  finish.bias = floats_or_null(bias);
  if (accumulates_) {
    const Tensor& given = call.input(residual_input);
    const bool lies_alike =
        given.shape() == product_ && same_layout(product_, given.strides(), strides_);
    if (!lies_alike) copy(call.context(), converted(call.context(), given, y.dtype()), y);
    if (const Tensor& residual = lies_alike ? given : y; residual.dtype() == DType::float32) {
      finish.residual = data_of<float>(residual);
    } else {
      finish.narrow_residual = reinterpret_cast<const std::uint16_t*>(data_of(residual));
    }
  }
  multiply(finish);
  conclude(call, std::move(y));
}

void Epilogue::run_in_place(Call& call, FunctionRef<void(const float*, void*)> multiply) const {
  const Tensor bias = dense_bias(call);
  Tensor y = destination(call);
  if (accumulates_ && data_of(y) != data_of(call.input(residual_input)))
    copy(call.context(), call.input(residual_input), y);
  multiply(floats_or_null(bias), data_of(y));
  if (fuses_) activate(call.context(), activation_, y);
  conclude(call, std::move(y));
}

}  // namespace troupe::kernels::cpu
