// The normalisations as their definitions, for whatever the tuned kernels do not cover.

#include "kernels/cpu/onednn/normalization.hpp"

#include "graph/ir/gradient_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/normalization/row_normalization.hpp"
#include "kernels/cpu/onednn/finite.hpp"
#include "kernels/cpu/reduce.hpp"
#include "kernels/cpu/registry.hpp"
#include "support/fail.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::kernels::cpu {
namespace {

using enum Formula;
using onednn::Moments;

/// The tuned step if the engine has one that covers the call, or else the general one.
Step first_of(Engine engine, FunctionRef<Step()> tuned, Step general) {
  Step fast = engine != Engine::native ? tuned() : nullptr;
  return fast ? std::move(fast) : std::move(general);
}

Moments moments(const Context& context, const Tensor& x, ir::AxisSet axes) {
  const Arithmetic math(context);
  const Tensor centre = mean(context, x, axes);
  const Tensor centred = math(sub, x, centre);
  return {centre, mean(context, math(mul, centred, centred), axes)};
}

Tensor inverse_deviation(const Arithmetic& math, const Tensor& variance, float epsilon) {
  return math(reciprocal, math(sqrt, math(add, variance, epsilon)));
}

Tensor standardise(const Arithmetic& math, const Tensor& x, const Moments& of, float epsilon) {
  return math(mul, math(sub, x, of.mean), inverse_deviation(math, of.variance, epsilon));
}

/// An input with one element per channel, in the first input's dtype and ready to broadcast over
/// it.
Tensor per_channel(const Call& call, std::size_t index) {
  const Tensor& x = call.input(0);
  return call.input(index).cast(x.dtype()).reshape(
      Shape{x.shape()[1]}.concat(Shape::filled(x.rank() - 2, 1)));
}

ir::AxisSet all_but_channels(const Tensor& x) { return ir::axes_from(0, x.rank()).reset(1); }

/// Sets the outputs after the first, given the statistics of the batch.
void give_statistics(Call& call, const Moments& batch) {
  const Arithmetic math(call.context());
  const double momentum = call.op<ops::BatchNormalization>().momentum;
  for (std::size_t output = 1; output < std::min<std::size_t>(call.output_count(), 3); ++output) {
    const Tensor& running = call.input(2 + output);
    const Tensor current =
        (output == 1 ? batch.mean : batch.variance).cast(running.dtype()).reshape(running.shape());
    call.set_output(output,
                    math(add, math(mul, running, momentum), math(mul, current, 1 - momentum)));
    call.set_output(output + 2, current);
  }
}

void batch_norm(Call& call) {
  const auto& op = call.op<ops::BatchNormalization>();
  const Arithmetic math(call.context());
  const Tensor& x = call.input(0);
  const Moments used = op.training_mode ? moments(call.context(), x, all_but_channels(x))
                                        : Moments{per_channel(call, 3), per_channel(call, 4)};
  call.set_output(0, math(mul_add, standardise(math, x, used, op.epsilon), per_channel(call, 1),
                          per_channel(call, 2)));
  give_statistics(call, used);
}

/// With given statistics, it is one pass.
void batch_norm_in_inference(Call& call) {
  const Arithmetic math(call.context());
  const Tensor factor = math(
      mul, per_channel(call, 1),
      inverse_deviation(math, per_channel(call, 4), call.op<ops::BatchNormalization>().epsilon));
  const Tensor shift = math(sub, per_channel(call, 2), math(mul, per_channel(call, 3), factor));
  Tensor x = call.take(0).tensor();
  call.set_output(0, math(mul_add, std::move(x), factor, shift));
}

Step prepare_batch_norm(Call& call, Engine engine) {
  if (!call.op<ops::BatchNormalization>().training_mode)
    return call.output_count() == 1 ? batch_norm_in_inference : batch_norm;
  if (engine == Engine::native) return batch_norm;
  return onednn::batch_norm_in_training(call, give_statistics, batch_norm);
}

void batch_norm_gradient(Call& call) {
  const Context& context = call.context();
  const Arithmetic math(context);
  const Tensor& dy = call.input(0);
  const ir::AxisSet axes = all_but_channels(dy);
  const Tensor factor =
      inverse_deviation(math, per_channel(call, 4), call.op<ops::BatchNormGradient>().epsilon);
  const Tensor normal = math(mul, math(sub, call.input(1), per_channel(call, 3)), factor);
  const Tensor of_scale = reduce(context, add, math(mul, dy, normal), axes);
  const Tensor of_bias = reduce(context, add, dy, axes);
  const std::int64_t count = dy.size() / dy.shape()[1];
  Tensor shared = math(div, math(mul_add, normal, of_scale, of_bias), static_cast<double>(count));
  call.set_output(
      0, math(mul, math(sub, dy, std::move(shared)), math(mul, factor, per_channel(call, 2))));
  call.set_output(1, reshaped(context, of_scale, call.output_shape(1)));
  call.set_output(2, reshaped(context, of_bias, call.output_shape(2)));
}

Step prepare_batch_norm_gradient(Call& call, Engine engine) {
  return first_of(engine, [&] { return onednn::batch_norm_gradient(call); }, batch_norm_gradient);
}

template <class Op>
Step prepare_group_norm(Call& call, Engine engine) {
  const float epsilon = call.op<Op>().epsilon;
  std::int64_t groups = call.output_shape()[1];
  if constexpr (std::is_same_v<Op, ops::GroupNormalization>) groups = call.op<Op>().num_groups;
  if (engine == Engine::simd) {
    if (Step step = normalize_groups(call, groups, epsilon)) return step;
  }
  Step general = [groups, epsilon](Call& each) {
    const Context& context = each.context();
    const Arithmetic math(context);
    const Shape& shape = each.output_shape();
    const Tensor x = reshaped(context, each.input(0),
                              {shape[0] * groups, shape.slice(1).element_count() / groups});
    Tensor normal = reshaped(
        context, standardise(math, x, moments(context, x, ir::axes_from(1, 2)), epsilon), shape);
    each.set_output(0,
                    math(mul_add, std::move(normal), per_channel(each, 1), per_channel(each, 2)));
  };
  if (engine == Engine::native) return general;
  return onednn::group_norm(call, groups, epsilon, std::move(general));
}

void layer_norm(Call& call) {
  const auto& op = call.op<ops::LayerNormalization>();
  const Arithmetic math(call.context());
  const Tensor& x = call.input(0);
  const Moments found =
      moments(call.context(), x, ir::axes_from(ir::checked_axis(op.axis, x.rank()), x.rank()));
  Tensor y = math(mul, standardise(math, x, found, op.epsilon), call.input(1));
  call.set_output(0, call.has(2) ? math(add, std::move(y), call.input(2)) : y);
  call.set_output(1, found.mean);
  call.set_output(2, inverse_deviation(math, found.variance, op.epsilon));
}

Step prepare_layer_norm(Call& call, Engine engine) {
  const auto& op = call.op<ops::LayerNormalization>();
  return first_of(
      engine, [&] { return normalize_rows(call, op.axis, op.epsilon, true); }, layer_norm);
}

void rms_norm(Call& call) {
  const auto& op = call.op<ops::RMSNormalization>();
  const Arithmetic math(call.context());
  const Tensor& x = call.input(0);
  const Tensor power = mean(call.context(), math(mul, x, x),
                            ir::axes_from(ir::checked_axis(op.axis, x.rank()), x.rank()));
  call.set_output(0, math(mul, math(mul, x, inverse_deviation(math, power, op.epsilon)),
                          call.input(1).cast(x.dtype())));
}

Step prepare_rms_norm(Call& call, Engine engine) {
  const auto& op = call.op<ops::RMSNormalization>();
  return first_of(
      engine, [&] { return normalize_rows(call, op.axis, op.epsilon, false); }, rms_norm);
}

void lp_norm(Call& call) {
  const auto& op = call.op<ops::LpNormalization>();
  require(op.p == 1 || op.p == 2, "p is {}, but must be 1 or 2", op.p);
  const Arithmetic math(call.context());
  const Tensor& x = call.input(0);
  const ir::AxisSet axis = ir::AxisSet().set(ir::checked_axis(op.axis, x.rank()));
  const Tensor norm = op.p == 1 ? reduce(call.context(), add, math(abs, x), axis)
                                : euclidean_norm(call.context(), x, axis);
  // A vector of zeros stays zeros.
  const Tensor nonzero = norm.cast(DType::boolean);
  call.set_output(0, math(div, x, math(where, nonzero, norm, Tensor::scalar(1.0).cast(x.dtype()))));
}

/// The logarithm of the sum of `powers`, whose largest is 1. Their fractions are added up apart, so
/// that those far below 1 are not rounded away.
Tensor log_of_total(const Context& context, const Tensor& powers, ir::AxisSet axes) {
  const Arithmetic math(context);
  Tensor ones = math(floor, powers);
  Tensor ties = math(sub, reduce(context, add, ones, axes), 1.0);
  Tensor fractions = reduce(context, add, math(sub, powers, std::move(ones)), axes);
  // This is log1p.
  return math(softplus, math(log, math(add, std::move(ties), std::move(fractions))));
}

template <class Op>
Step prepare_softmax(Call& call, Engine engine) {
  constexpr bool logarithmic = std::is_same_v<Op, ops::LogSoftmax>;
  const std::size_t axis = ir::checked_axis(call.op<Op>().axis, call.input(0).rank());
  if (engine == Engine::simd) {
    if (Step step = softmax_of_rows(call, axis, logarithmic)) return step;
  }
  Step tuned = engine != Engine::native ? onednn::softmax(call, axis, logarithmic) : nullptr;
  return onednn::while_finite(std::move(tuned), [axes = ir::AxisSet().set(axis)](Call& each) {
    const Arithmetic math(each.context());
    const Tensor shifted =
        math(sub, each.input(0), reduce(each.context(), max, each.input(0), axes));
    const Tensor powers = math(exp, shifted);
    each.set_output(0, logarithmic ? math(sub, shifted, log_of_total(each.context(), powers, axes))
                                   : math(div, powers, reduce(each.context(), add, powers, axes)));
  });
}

void local_response_norm(Call& call) {
  const auto& op = call.op<ops::LRN>();
  const Arithmetic math(call.context());
  const Tensor& x = call.input(0);
  const std::int64_t channels = x.shape()[1];
  const Tensor squares = math(mul, x, x);
  const Tensor sums = call.context().allocate(x.dtype(), x.shape());
  clear(call.context(), sums);
  for (std::int64_t shift = -std::min((op.size - 1) / 2, channels);
       shift <= std::min(op.size / 2, channels); ++shift) {
    const std::int64_t first = std::max<std::int64_t>(-shift, 0);
    const std::int64_t count = channels - std::abs(shift);
    math.accumulate(add, narrow(sums, 1, first, count), narrow(squares, 1, first + shift, count));
  }
  Tensor base = math(add, math(mul, sums, op.alpha / static_cast<double>(op.size)), op.bias);
  call.set_output(0, math(div, x, math(pow, std::move(base), op.beta)));
}

}  // namespace

void add_normalization_kernels(KernelRegistry& registry) {
  add_for_engines<ops::BatchNormalization>(registry, prepare_batch_norm, {Engine::onednn});
  add_for_engines<ops::BatchNormGradient>(registry, prepare_batch_norm_gradient, {Engine::onednn});
  add_for_engines<ops::LayerNormalization>(registry, prepare_layer_norm, {Engine::simd});
  add_for_engines<ops::GroupNormalization>(registry, prepare_group_norm<ops::GroupNormalization>,
                                           {Engine::simd, Engine::onednn});
  add_for_engines<ops::InstanceNormalization>(
      registry, prepare_group_norm<ops::InstanceNormalization>, {Engine::simd, Engine::onednn});
  add_for_engines<ops::Softmax>(registry, prepare_softmax<ops::Softmax>,
                                {Engine::simd, Engine::onednn});
  add_for_engines<ops::LogSoftmax>(registry, prepare_softmax<ops::LogSoftmax>,
                                   {Engine::simd, Engine::onednn});
  add_for_engines<ops::RMSNormalization>(registry, prepare_rms_norm, {Engine::simd});
  registry.add<ops::LpNormalization>(lp_norm);
  registry.add<ops::LRN>(local_response_norm);
}

}  // namespace troupe::kernels::cpu
