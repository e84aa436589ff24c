// The optimisers' dense updates, and Dropout's mask.

#include "graph/ops/layers/training.hpp"

#include "graph/ops/layers/update_rule.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/registry.hpp"
#include "kernels/dropout.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/sparse.hpp"

namespace troupe::kernels::cuda {
namespace {

using ir::UpdateInput;

/// In each of its formulas, `x0` is the weight and `x1` the gradient.
class Updating {
 public:
  Updating(const ir::UpdateRule& rule, bool has_state) : rule_(rule) {
    if (rule.kind == ir::UpdateRule::Kind::adam) {
      write_adam();
      return;
    }
    const std::string slope = clipped(times(rule.rescale, "x1"));
    if (rule.kind == ir::UpdateRule::Kind::adagrad) {
      formulas_ = {fmt::format("x0 - x2 * {} / sqrt(x3 + {})", slope, times(rule.epsilon, "1")),
                   fmt::format("x2 + {0} * {0}", slope)};
      return;
    }
    const std::string step = fmt::format("x2 * ({} + {})", slope, times(rule.decay, "x0"));
    formulas_ = {has_state ? "x0 + x2" : "x0 - " + step, times(rule.beta1, "x3") + " - " + step};
  }

  void operator()(Call& call) const {
    const Tensor rate = view(call.input(UpdateInput::learning_rate), {}, {});
    const auto state = [&](std::size_t index) {
      return call.input(UpdateInput::first_state + index);
    };
    const auto write = [&](std::size_t output, MapInputs inputs) {
      inputs.insert(inputs.begin(),
                    {call.input(UpdateInput::weight), call.input(UpdateInput::gradient)});
      return map(call.context(), call.output(output), formulas_[output], inputs);
    };
    if (rule_.kind == ir::UpdateRule::Kind::adam) {
      write(0, {rate, write(1, {state(0)}), write(2, {state(1)}), bias_of(call, rule_.beta1),
                bias_of(call, rule_.beta2)});
    } else if (rule_.kind == ir::UpdateRule::Kind::adagrad) {
      write(0, {rate, write(1, {state(0)})});
    } else {
      write(0, {call.output_count() == 1 ? rate : write(1, {rate, state(0)})});
    }
  }

 private:
  void write_adam() {
    const std::string slope =
        clipped(times(rule_.rescale, "x1") + " + " + times(rule_.decay, "x0"));
    const auto blended = [](double kept, const std::string& fresh) {
      return fmt::format("{} + (1 - {}) * {}", times(kept, "x2"), times(kept, "1"), fresh);
    };
    formulas_ = {fmt::format("x0 * (1 - {}) - x2 * (x3 / x5) / (sqrt(x4 / x6) + {})",
                             times(rule_.direct_decay, "x2"), times(rule_.epsilon, "1")),
                 blended(rule_.beta1, slope), blended(rule_.beta2, slope + " * " + slope)};
  }

  /// The step stays on the device, so that a recording serves for every one.
  static MapInput bias_of(const Call& call, double beta) {
    if (!call.has(UpdateInput::step)) return 1;
    const Context& context = call.context();
    const auto explain = [](const Fault& fault) {
      return Error(ErrorCode::invalid_argument,
                   fmt::format("step is {}, but counts from 1", fault.value));
    };
    return map(context, context.allocate(widened(call.output_dtype()), {}),
               "x1 >= 1 ? 1 - pow(x0, float64(x1)) : (raise(arguments.fault, x1), 1)",
               {Tensor::scalar(beta), view(call.input(UpdateInput::step), {}, {})},
               watch(context, explain));
  }

  /// Each of the rule's numbers is an attribute, and so a float.
  static std::string times(double factor, std::string_view value) {
    return fmt::format("{} * {}", parameter(static_cast<float>(factor), "x0"), value);
  }

  std::string clipped(const std::string& value) const {
    return fmt::format("minimum(maximum({0}, -{1}), {1})", value, times(rule_.clip, "1"));
  }

  ir::UpdateRule rule_;
  /// For each output.
  std::array<std::string, 3> formulas_;
};

template <class Op>
void add_update(KernelRegistry& registry) {
  const auto prepare = [](Call& call) {
    return Updating(ir::UpdateRule::of(call.op<Op>()), call.output_count() > 1);
  };
  registry.add_prepared<Op>(prepare).halves(ir::Halves::never);
}

void draw_mask(Call& call) {
  const DropoutRule rule(to_doubles(call.input(2)).front());
  const Tensor& mask = call.output();
  map(call.context(), mask,
      "int64(scrambled(scrambled(x0) + x6 * (wrapping(x1) * x2 + x3)) >> 32) >= x4 ? x5 : 0",
      {view(call.input(0), {}, {}), view(call.input(1), {}, {}), row_length(mask.shape()),
       MapInput::position(mask.strides()), rule.least_kept, Tensor::scalar(rule.factor),
       Tensor::scalar(std::uint64_t{DropoutRule::stride})});
}

}  // namespace

void add_training_kernels(KernelRegistry& registry) {
  add_update<ops::SgdUpdate>(registry);
  add_update<ops::AdamUpdate>(registry);
  add_update<ops::AdaGradUpdate>(registry);
  registry.add<ops::DropoutMask>(draw_mask).halves(ir::Halves::never);
}

}  // namespace troupe::kernels::cuda
