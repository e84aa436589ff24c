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
  Updating(Call& call, const ir::UpdateRule& rule)
      : call_(call), rule_(rule), rate_(view(call.input(UpdateInput::learning_rate), {}, {})) {}

  void run() {
    if (rule_.kind == ir::UpdateRule::Kind::adam) return run_adam();
    const std::string slope = clipped(times(rule_.rescale, "x1"));
    if (rule_.kind == ir::UpdateRule::Kind::adagrad) {
      const Tensor history = write(1, fmt::format("x2 + {0} * {0}", slope), {state(0)});
      write(0, fmt::format("x0 - x2 * {} / sqrt(x3 + {})", slope, times(rule_.epsilon, "1")),
            {rate_, history});
      return;
    }
    const std::string step = fmt::format("x2 * ({} + {})", slope, times(rule_.decay, "x0"));
    if (call_.output_count() == 1) {
      write(0, "x0 - " + step, {rate_});
    } else {
      write(0, "x0 + x2", {write(1, times(rule_.beta1, "x3") + " - " + step, {rate_, state(0)})});
    }
  }

 private:
  void run_adam() {
    const std::string slope =
        clipped(times(rule_.rescale, "x1") + " + " + times(rule_.decay, "x0"));
    const auto blended = [](double kept, const std::string& fresh) {
      return fmt::format("{} + (1 - {}) * {}", times(kept, "x2"), times(kept, "1"), fresh);
    };
    const Tensor mean = write(1, blended(rule_.beta1, slope), {state(0)});
    const Tensor variance = write(2, blended(rule_.beta2, slope + " * " + slope), {state(1)});
    write(0,
          fmt::format("x0 * (1 - {}) - x2 * (x3 / x5) / (sqrt(x4 / x6) + {})",
                      times(rule_.direct_decay, "x2"), times(rule_.epsilon, "1")),
          {rate_, mean, variance, bias_of(rule_.beta1), bias_of(rule_.beta2)});
  }

  /// The step stays on the device, so that a recording serves for every one.
  MapInput bias_of(double beta) const {
    if (!call_.has(UpdateInput::step)) return 1;
    const Context& context = call_.context();
    const auto explain = [](const Fault& fault) {
      return Error(ErrorCode::invalid_argument,
                   fmt::format("step is {}, but counts from 1", fault.value));
    };
    return map(context, context.allocate(widened(call_.output_dtype()), {}),
               "x1 >= 1 ? 1 - pow(x0, float64(x1)) : (raise(arguments.fault, x1), 1)",
               {Tensor::scalar(beta), view(call_.input(UpdateInput::step), {}, {})},
               watch(context, explain));
  }

  /// Each of the rule's numbers is an attribute, and so a float.
  static std::string times(double factor, std::string_view value) {
    return fmt::format("{} * {}", parameter(static_cast<float>(factor), "x0"), value);
  }

  std::string clipped(const std::string& value) const {
    return fmt::format("minimum(maximum({0}, -{1}), {1})", value, times(rule_.clip, "1"));
  }

  const Tensor& state(std::size_t index) const {
    return call_.input(UpdateInput::first_state + index);
  }

  Tensor write(std::size_t output, const std::string& formula, MapInputs inputs) {
    inputs.insert(inputs.begin(),
                  {call_.input(UpdateInput::weight), call_.input(UpdateInput::gradient)});
    return map(call_.context(), call_.output(output), formula, inputs);
  }

  Call& call_;
  const ir::UpdateRule rule_;
  const Tensor rate_;
};

template <class Op>
void add_update(KernelRegistry& registry) {
  registry.add<Op>([](Call& call) { Updating(call, ir::UpdateRule::of(call.op<Op>())).run(); })
      .halves(ir::Halves::never);
}

void draw_mask(Call& call) {
  const DropoutRule rule(to_doubles(call.input(2)).front());
  const Tensor& mask = call.output();
  map(call.context(), mask,
      fmt::format("int64(scrambled(scrambled(x0) + {:#x}ULL * (wrapping(x1) * x2 + x3)) >> 32) >= "
                  "x4 ? x5 : 0",
                  DropoutRule::stride),
      {view(call.input(0), {}, {}), view(call.input(1), {}, {}), row_length(mask.shape()),
       MapInput::position(mask.strides()), rule.least_kept, Tensor::scalar(rule.factor)});
}

}  // namespace

void add_training_kernels(KernelRegistry& registry) {
  add_update<ops::SgdUpdate>(registry);
  add_update<ops::AdamUpdate>(registry);
  add_update<ops::AdaGradUpdate>(registry);
  registry.add<ops::DropoutMask>(draw_mask).halves(ir::Halves::never);
}

}  // namespace troupe::kernels::cuda
