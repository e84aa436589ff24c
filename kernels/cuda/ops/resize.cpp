// Each axis in turn, as on the CPU. Every thread works out its own taps.

#include "graph/ops/layers/resize.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/copy.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/registry.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {
namespace {

using Coordinates = ops::Resize::Coordinates;

/// For the output position `x2`, with the numerator in `x5` and the denominator in `x6`. The other
/// numbers are 0 or a half in the modes that run here, so few kernels are generated.
std::string position_formula(const ir::SourcePosition& source) {
  return fmt::format("(static_cast<{}>((x2 + {:.1f}) * x5 / x6) + static_cast<double>({:.1f}))",
                     source.rounds_to_float32 ? "float" : "double", source.lead, source.offset);
}

/// What is asked of a `Line`.
std::string sampling(const ops::Resize& op, const ir::SourcePosition& source) {
  const std::string x = position_formula(source);
  const double half = 0.5 + source.tie_margin();
  if (op.mode == ops::Resize::Mode::linear) return fmt::format("linear({})", x);
  if (op.mode == ops::Resize::Mode::cubic) {
    return fmt::format("cubic({}, {})", x, parameter(op.cubic_coeff_a, "x5"));
  }
  switch (op.nearest_mode) {
    case ops::Resize::Nearest::round_prefer_ceil: return fmt::format("at(floor({} + {}))", x, half);
    case ops::Resize::Nearest::floor: return fmt::format("at(floor({}))", x);
    case ops::Resize::Nearest::ceil: return fmt::format("at(ceil({}))", x);
    case ops::Resize::Nearest::round_prefer_floor: break;
  }
  return fmt::format("at(ceil({} - {}))", x, half);
}

/// The resizing of one axis.
struct AxisStep {
  Tensor operator()(const Context& context, const Tensor& x) const {
    Shape shape = x.shape();
    const std::int64_t before = std::exchange(shape[axis], length);
    Strides others = x.strides();
    const std::int64_t step = std::exchange(others[axis], 0);
    return map(
        context, context.allocate(x.dtype(), shape, layout_like(shape, x)), formula,
        {address_of(x), MapInput::position(others), MapInput::place_along(axis, x.rank()), step,
         before, Tensor::scalar(source.numerator), Tensor::scalar(source.denominator)});
  }

  std::size_t axis;
  std::int64_t length;
  ir::SourcePosition source;
  std::string formula;
};

Step prepare_resize(Call& call) {
  const auto& op = call.op<ops::Resize>();
  const Shape& shape = call.input(0).shape();
  const auto changes =
      ir::resizing(call.inference(), op, shape).value_or(std::vector<ir::AxisResize>{});
  std::vector<std::size_t> axes(changes.size());
  std::iota(axes.begin(), axes.end(), 0);
  // Shrinking comes first, so that no step is larger than both the input and the output.
  std::ranges::stable_sort(axes, {}, [&](std::size_t axis) { return changes[axis].scale(); });
  std::vector<AxisStep> steps;
  for (const std::size_t axis : axes) {
    if (changes[axis].changes_nothing()) continue;
    const ir::SourcePosition source(op.coordinate_transformation_mode, changes[axis], shape[axis]);
    steps.push_back(
        {axis, changes[axis].length, source,
         "Line<T>{reinterpret_cast<const T*>(x0) + x1, x3, x4}." + sampling(op, source)});
  }
  return [steps](Call& each) {
    Tensor x = each.input(0);
    for (const AxisStep& step : steps) x = step(each.context(), x);
    each.set_output(0, std::move(x));
  };
}

bool has_plain_filter(const ir::Node& node) {
  const auto& op = node.op.as<ops::Resize>();
  return gives_floats(node) && !op.antialias && !op.exclude_outside &&
         op.coordinate_transformation_mode != Coordinates::tf_crop_and_resize &&
         op.coordinate_transformation_mode != Coordinates::half_pixel_symmetric;
}

}  // namespace

void add_resize_kernel(KernelRegistry& registry) {
  registry.add_prepared<ops::Resize>(prepare_resize).only_if(has_plain_filter);
}

}  // namespace troupe::kernels::cuda
