#include "graph/ir/control.hpp"

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

constexpr DTypeSet truth_values = dtypes::numbers | dtypes::boolean;

const Type& result_type(const Graph& body, std::size_t index) {
  return body.outputs[index].edge->type;
}

bool is_tensor_of(const Type& type, DTypeSet accepted) {
  return is_unknown(type) || (type.kind == Value::Kind::tensor && accepted.contains(type.dtype));
}

void loop_types(Inference& node) {
  const auto& loop = node.op<Loop>();
  const Graph& body = node.body(0);
  node.require_tensor(Loop::limit_input);
  node.require_tensor(Loop::condition_input);
  for (std::size_t index = 0; index < loop.carried; ++index) {
    const Type& first = node.type(Loop::first_carried_input + index);
    const Type& next = result_type(body, index);
    require_same_state(index, first, next);
    node.set_type(index, loop.keeps_shapes ? first : join(first, next));
  }
  for (std::size_t index = 0; index < loop.scanned.size(); ++index) {
    const Type& data = node.type(loop.first_scanned_input() + index);
    require(is_tensor_of(data, dtypes::addressable), "data {} is {}, which cannot be sliced", index,
            data);
  }
  for (std::size_t index = 0; index < loop.stacked.size(); ++index) {
    const Type& step = result_type(body, loop.carried + index);
    require(is_tensor_of(step, dtypes::addressable),
            "step output {} is {}, which cannot be stacked", index, step);
    node.set_type(loop.carried + index, {step.dtype});
  }
  if (loop.body_decides) {
    const Type& condition = result_type(body, loop.output_count());
    require(is_tensor_of(condition, truth_values),
            "the condition is {}, but must be a tensor of numbers or booleans", condition);
  }
}

/// How many rows a stack will have, if that is known.
std::int64_t stack_rows(const Inference& node, bool pads) {
  const auto& loop = node.op<Loop>();
  std::vector<Type> inputs;
  for (std::size_t input = 0; input < node.input_count(); ++input) {
    inputs.push_back(node.type(input));
  }
  const std::int64_t length = scanned_length(loop, inputs);
  if (!pads && (loop.body_decides || node.has(Loop::condition_input))) return dynamic;
  if (!node.has(Loop::limit_input)) return length;
  const std::optional<std::int64_t> limit = node.integer(Loop::limit_input);
  return limit && loop.scanned.empty() ? std::max<std::int64_t>(*limit, 0) : dynamic;
}

void loop_shapes(Inference& node) {
  const auto& loop = node.op<Loop>();
  node.require_scalar(Loop::limit_input);
  if (node.has(Loop::condition_input) && node.type(Loop::condition_input).shape) {
    require_condition(node.shape(Loop::condition_input));
  }
  const std::array rows{stack_rows(node, false), stack_rows(node, true)};
  for (std::size_t index = 0; index < loop.stacked.size(); ++index) {
    if (const std::optional<Shape>& step = result_type(node.body(0), loop.carried + index).shape) {
      const Loop::Direction& direction = loop.stacked[index];
      node.set_shape(loop.carried + index,
                     stack_shape(direction, direction.pads ? rows[1] : rows[0], *step));
    }
  }
}

void if_types(Inference& node) {
  node.require_tensor(0);
  const Graph& then = node.body(0);
  const Graph& otherwise = node.body(1);
  require(then.outputs.size() == otherwise.outputs.size(), "its branches give {} and {} values",
          then.outputs.size(), otherwise.outputs.size());
  for (std::size_t index = 0; index < node.output_count(); ++index) {
    const Type& a = result_type(then, index);
    const Type& b = result_type(otherwise, index);
    require(same_but_for_shape(a, b), "value {} is {} in one branch, but {} in the other", index, a,
            b);
    node.set_type(index, join(a, b));
  }
}

void if_shapes(Inference& node) {
  if (node.type(0).shape) require_condition(node.shape(0));
}

void body_types(Inference& node) {
  for (std::size_t index = 0; index < node.output_count(); ++index) {
    node.set_type(index, result_type(node.body(0), index));
  }
}

}  // namespace

void define_control(OpRegistry& registry) {
  registry.define<Loop>("Loop", "Runs a body again and again.")
      .optional_input("limit", dtypes::int64)
      .optional_input("condition", truth_values)
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types(loop_types)
      .shapes(loop_shapes)
      .gradient(loop_gradient)
      .traits({.strided = true, .internal = true});

  registry.define<ops::If>("If", "Runs one of two bodies.")
      .input("condition", truth_values)
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types(if_types)
      .shapes(if_shapes)
      .gradient(branch_gradient)
      .traits({.strided = true, .internal = true});

  registry.define<ops::Region>("Region", "Nodes that an accelerator can launch as one.")
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types(body_types)
      .traits({.strided = true, .internal = true, .is_local = true});

  registry.define<ops::Remote>("Remote", "Nodes that workers run.")
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types(body_types)
      .traits({.strided = true, .internal = true, .is_local = true});

  registry.define<ops::Fetch>("Fetch", "Brings a tensor from the workers that hold it.")
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types([](Inference& node) { node.set_type(0, node.type(0)); })
      .traits({.strided = true, .internal = true, .is_local = true});

  registry.define<ops::Callback>("Callback", "Calls a function of the application's.")
      .remaining_inputs("value")
      .remaining_outputs("results")
      .types([](Inference& node) {
        for (std::size_t index = 0; index < node.output_count(); ++index)
          node.set_type(index, node.op<ops::Callback>().results[index]);
      })
      .traits({.effectful = true, .opaque = true, .internal = true, .is_local = true});
}

}  // namespace troupe::ir
