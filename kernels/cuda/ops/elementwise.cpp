#include "troupe/ops/elementwise.hpp"

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/cuda/formulas.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/registry.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::kernels::cuda {
namespace {

using ops::FusedElementwise;
static_assert(FusedElementwise::most_inputs == device::most_map_inputs);

/// That of the first input which is as large as the output and is not simply contiguous.
Strides output_layout(const Call& call) {
  const Shape& shape = call.output_shape();
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    if (call.has(index) && call.input(index).shape() == shape &&
        !call.input(index).is_contiguous()) {
      return layout_like(shape, call.input(index));
    }
  }
  return row_major(shape);
}

/// What a formula calls each of the call's inputs.
std::vector<std::string> input_names(const Call& call) {
  std::vector<std::string> names;
  for (std::size_t index = 0, given = 0; index < call.input_count(); ++index) {
    names.push_back(call.has(index) ? fmt::format("x{}", given++) : "");
  }
  return names;
}

Step mapping(const Call& call, std::string formula, bool may_divide_by_zero = false) {
  return [=, formula = std::move(formula), strides = output_layout(call)](Call& each) {
    MapInputs inputs;
    for (std::size_t index = 0; index < each.input_count(); ++index) {
      if (!each.has(index)) continue;
      // The bounds of a Clip may have more axes than its output.
      const Tensor& input = each.input(index);
      inputs.emplace_back(input.size() == 1 ? view(input, {}, {}) : input);
    }
    const auto explain = [](const Fault& /*fault*/) {
      return Error(ErrorCode::invalid_argument, "integer division by zero");
    };
    map(each.context(), each.output(0, strides), formula, inputs,
        may_divide_by_zero ? watch(each.context(), explain) : nullptr);
  };
}

Kernel build_single(Blueprint& blueprint) {
  return [op = blueprint.node().op](Call& call) {
    return mapping(call, formula_of(op, input_names(call), call.output_dtype()),
                   (op.is<ops::Div>() || op.is<ops::Mod>()) && is_integer(call.output_dtype()));
  };
}

Step prepare_fused(Call& call) {
  std::vector<std::string> names = input_names(call);
  std::string statements;
  for (const FusedElementwise::Step& step : call.op<FusedElementwise>().steps) {
    std::vector<std::string> operands;
    for (const auto& operand : step.operands) operands.push_back(operand ? names[*operand] : "");
    names.push_back(fmt::format("step{}", names.size()));
    statements += fmt::format("const auto {} = {}; ", names.back(),
                              formula_of(step.op, operands, step.dtype));
  }
  return mapping(call, fmt::format("[&] {{ {}return {}; }}()", statements, names.back()));
}

void cast(Call& call) {
  call.set_output(0, converted(call.context(), call.input(0), call.output_dtype()));
}

void range(Call& call) {
  map(call.context(), call.output(),
      is_integer(call.output_dtype()) ? "wrapping(x0) + wrapping(x1) * x2"
                                      : "x0 + float64(x1) * x2",
      {view(call.input(0), {}, {}), view(call.input(2), {}, {}), MapInput::position({1})});
}

void trilu(Call& call) {
  const Tensor& x = call.input(0);
  Strides diagonal = Shape::filled(x.rank(), 0);
  diagonal[x.rank() - 2] = -1;
  diagonal[x.rank() - 1] = 1;
  map(call.context(), as_bits(call.output()),
      call.op<ops::Trilu>().upper ? "x1 >= x2 ? x0 : 0" : "x1 <= x2 ? x0 : 0",
      {as_bits(x), MapInput::position(diagonal),
       call.has(1) ? call.input(1).item<std::int64_t>() : 0});
}

}  // namespace

void add_elementwise_kernels(KernelRegistry& registry) {
  const std::array<std::type_index, 4> need_range{typeid(ops::Exp), typeid(ops::Pow),
                                                  typeid(ops::Cosh), typeid(ops::Sinh)};
  for (const std::type_index op : operators_with_formulas()) {
    registry.insert(op, KernelRegistry::Builder(build_single))
        .only_if([](const ir::Node& node) { return node.inputs.size() <= device::most_map_inputs; })
        .halves(std::ranges::count(need_range, op) > 0 ? ir::Halves::never : ir::Halves::follow);
  }
  registry.add_prepared<FusedElementwise>(prepare_fused).only_if([](const ir::Node& node) {
    return std::ranges::all_of(node.op.as<FusedElementwise>().steps, has_formula,
                               &FusedElementwise::Step::op);
  });
  registry.add<ops::Cast>(cast);
  registry.add<ops::CastLike>(cast);
  registry.add<ops::Range>(range);
  registry.add<ops::Trilu>(trilu);
}

}  // namespace troupe::kernels::cuda
