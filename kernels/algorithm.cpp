#include "kernels/algorithm.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::kernels {
namespace {

const Shape& known_shape(const Type& type) {
  if (!type.shape) fail(ErrorCode::internal, "an algorithm was chosen for an operand of open rank");
  return *type.shape;
}

template <class Test>
bool all_tensors(const OperandTypes& operands, const Test& test) {
  const auto passes = [&](const Type& type) {
    return type.kind == Value::Kind::none || test(type);
  };
  return std::ranges::all_of(operands.inputs, passes, &ir::Fact::type) &&
         std::ranges::all_of(operands.outputs, passes);
}

/// The choice, as far as the types in the graph settle it.
std::string foretell_choice(std::span<const Candidate> candidates, const Blueprint& blueprint) {
  std::vector<ir::Fact> inputs;
  for (const ir::Edge* const edge : blueprint.node().inputs)
    inputs.push_back(edge != nullptr ? ir::Fact{edge->type} : ir::Fact{});
  std::vector<Type> outputs;
  for (const ir::Edge* const edge : blueprint.node().outputs) outputs.push_back(edge->type);
  const OperandTypes operands{blueprint.context(), inputs, outputs};
  const bool has_ranks = !outputs.empty() && all_tensors(operands, [](const Type& type) {
    return type.shape.has_value();
  });
  // No kernel runs for an empty result.
  if (has_ranks && std::ranges::count(operands.output_shape(), 0) > 0) return {};

  std::string open;
  for (const Candidate& each : candidates) {
    const Verdict verdict = !each.fits ? true : has_ranks ? each.fits(operands) : Verdict();
    if (verdict == false) continue;
    if (!verdict) {
      open += fmt::format("{} or ", each.name);
    } else if (!open.empty()) {
      return fmt::format("{}{}, depending on open dimensions", open, each.name);
    } else {
      return fmt::format("{}{}{}", each.name, each.caveat.empty() ? "" : ", ", each.caveat);
    }
  }
  fail(ErrorCode::internal, "it has no algorithm");
}

}  // namespace

const Shape& OperandTypes::shape(std::size_t input) const {
  return known_shape(inputs[input].type);
}

const Shape& OperandTypes::output_shape() const { return known_shape(outputs[0]); }

bool OperandTypes::are_static() const {
  return all_tensors(*this, [](const Type& type) { return known_shape(type).is_static(); });
}

Kernel first_that_fits(std::vector<Candidate> candidates, Blueprint& blueprint) {
  blueprint.set_algorithm(foretell_choice(candidates, blueprint));
  return [candidates = std::move(candidates)](Call& call) {
    const OperandTypes operands = OperandTypes::of(call);
    const Candidate& chosen = *std::ranges::find_if(candidates, [&](const Candidate& each) {
      return !each.fits || each.fits(operands) == true;
    });
    call.set_algorithm(chosen.name);
    return chosen.kernel(call);
  };
}

}  // namespace troupe::kernels
