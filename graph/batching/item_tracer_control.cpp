// How items pass through branches and loops.

#include <algorithm>

#include "graph/batching/item_tracer.hpp"
#include "graph/ir/dims.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

constexpr std::string_view steered = "may go another way for a batch than for an item";

/// A shared value of one element, if it is known.
std::optional<double> number_in(const Pairing& value) {
  if (!value.is_shared() || !value.is_known() || value.alone.value.size() != 1) return std::nullopt;
  return to_doubles(value.alone.value).front();
}

Pairing without_elements(Pairing value) {
  value.alone.value = value.batch.value = {};
  return value;
}

/// Whether either can stand for the other, but for their elements.
bool are_alike(const Pairing& a, const Pairing& b) {
  return !a.obstacle && !b.obstacle && a.stacking == b.stacking && a.alone.type == b.alone.type &&
         a.batch.type == b.batch.type;
}

Pairing shared_of(const Type& type) { return {{type}, {type}}; }

/// The value with `change` applied to both of its shapes.
Pairing with_shapes(const Pairing& value, FunctionRef<Shape(const Shape&)> change) {
  Pairing changed = without_elements(value);
  for (Fact* const side : {&changed.alone, &changed.batch}) {
    if (std::optional<Shape>& shape = side->type.shape) shape = change(*shape);
  }
  return changed;
}

/// Whether a loop's node scans this input along the axis that has the items.
bool is_scanned_by_item(const Loop& loop, std::size_t scanned, const Pairing& data) {
  const std::optional<Shape>& shape = data.alone.type.shape;
  return data.stacking && shape &&
         data.stacking->axis == checked_axis(loop.scanned[scanned].axis, shape->rank());
}

/// What the body sees of a scanned input whose items lie along another axis.
Pairing slice_of(const Loop& loop, std::size_t scanned, const Pairing& data, std::int64_t count) {
  Pairing slice =
      with_shapes(data, [&](const Shape& shape) { return slice_shape(loop, scanned, shape); });
  if (slice.stacking) {
    slice.stacking->axis = stacked_axis(slice.alone.type.shape.value_or(Shape()),
                                        slice.batch.type.shape.value_or(Shape()), count)
                               .value_or(0);
  }
  return slice;
}

Pairing stack_of(const Loop::Direction& direction, std::int64_t rows, const Pairing& step) {
  Pairing stack =
      with_shapes(step, [&](const Shape& shape) { return stack_shape(direction, rows, shape); });
  if (const std::optional<Shape>& shape = stack.alone.type.shape;
      shape && stack.stacking &&
      checked_axis(direction.axis, shape->rank()) <= stack.stacking->axis) {
    ++stack.stacking->axis;
  }
  return stack;
}

/// How often the loop runs unless a condition ends it, or `dynamic`.
std::int64_t most_iterations(const Loop& loop, const Pairings& inputs) {
  std::vector<Type> types;
  for (const Pairing& input : inputs) types.push_back(input.alone.type);
  const std::int64_t length = scanned_length(loop, types);
  const Pairing& limit = inputs[Loop::limit_input];
  if (limit.is_absent()) return length;
  if (!number_in(limit)) return dynamic;
  const std::int64_t most = std::max<std::int64_t>(to_integers(limit.alone.value).front(), 0);
  return loop.scanned.empty() ? most : std::min(most, length);
}

bool holds(const Pairing& condition) {
  return condition.is_absent() || number_in(condition).value_or(0) != 0;
}

}  // namespace

Pairings ItemTracer::obstructed(const Node& node, const Obstacle& obstacle) {
  if (node.op.is_effectful()) effect = {&node, "has effects or state"};
  Pairings outputs;
  for (const Edge* const output : node.outputs) {
    outputs.push_back({.alone = {output->type}, .batch = {output->type}, .obstacle = obstacle});
  }
  return outputs;
}

Pairings ItemTracer::through_branches(const Node& node, const Pairings& inputs) {
  if (!inputs[0].is_shared()) return obstructed(node, {&node, steered});
  const auto take = [&](std::size_t branch) {
    const Graph& body = *node.op.bodies()[branch];
    const auto captured =
        std::span(inputs).subspan(first_captured_input(node.op, branch), body.inputs.size());
    return walk(body, {captured.begin(), captured.end()});
  };
  if (const auto condition = number_in(inputs[0])) return take(*condition != 0 ? 0 : 1);

  Pairings outputs = take(0);
  const Pairings others = take(1);
  if (!std::ranges::equal(outputs, others, are_alike)) {
    return obstructed(node, {&node, "has branches that treat the items differently"});
  }
  std::ranges::transform(outputs, outputs.begin(), without_elements);
  return outputs;
}

Pairings ItemTracer::through_loop(const Node& node, const Pairings& inputs) {
  const auto& loop = node.op.as<Loop>();
  const Graph& body = *node.op.bodies().front();
  if (!inputs[Loop::limit_input].is_shared() || !inputs[Loop::condition_input].is_shared()) {
    return obstructed(node, {&node, steered});
  }

  Pairings arguments{shared_of(body.inputs[0].edge->type)};
  for (std::size_t input = Loop::first_carried_input; input < inputs.size(); ++input) {
    const Pairing& given = inputs[input];
    const std::size_t scanned = input - loop.first_scanned_input();
    if (!loop.is_scanned(input)) {
      arguments.push_back(input < loop.first_scanned_input() ? without_elements(given) : given);
    } else if (given.obstacle) {
      return obstructed(node, *given.obstacle);
    } else if (is_scanned_by_item(loop, scanned, given)) {
      return through_loop_over_items(node, inputs);
    } else {
      arguments.push_back(slice_of(loop, scanned, given, count_));
    }
  }
  return through_iterations(node, inputs, std::move(arguments));
}

Pairings ItemTracer::through_iterations(const Node& node, const Pairings& inputs,
                                        Pairings arguments) {
  // A shared state may take on the items, and pass them to another in the next iteration.
  constexpr int most_rounds = 4;
  const auto& loop = node.op.as<Loop>();
  const Graph& body = *node.op.bodies().front();
  const std::span states = std::span(arguments).subspan(1, loop.carried);
  const std::int64_t most = most_iterations(loop, inputs);
  Pairings first;
  for (int round = 1; round <= most_rounds; ++round) {
    Pairings results = walk(body, arguments);
    const Pairing condition = loop.body_decides ? results.back() : Pairing();
    if (!condition.is_shared()) return obstructed(node, {&node, steered});
    results.resize(loop.output_count());
    for (Pairing& result : results) {
      if (result.obstacle) return obstructed(node, *result.obstacle);
      result = without_elements(result);
    }
    if (round == 1) first = results;
    const std::span next = std::span(results).first(loop.carried);
    const std::span steps = std::span(results).subspan(loop.carried);
    if (!std::ranges::equal(steps, std::span(first).subspan(loop.carried), are_alike)) break;

    const bool is_counted = most > 0 && holds(inputs[Loop::condition_input]) && holds(condition);
    if (std::ranges::equal(states, next, are_alike) || (is_counted && round == most)) {
      return with_stacks(node, std::move(results), is_counted ? most : dynamic);
    }
    if (!is_counted) break;
    std::ranges::copy(next, states.begin());
  }
  return obstructed(node, {&node, "treats the items differently from one iteration to the next"});
}

Pairings ItemTracer::with_stacks(const Node& node, Pairings results, std::int64_t rows) {
  const auto& loop = node.op.as<Loop>();
  for (std::size_t output = loop.carried; output < results.size(); ++output) {
    Pairing& stack = results[output];
    stack = stack_of(loop.stacked[output - loop.carried], rows, stack);
    if (stack.stacking && rows == dynamic)
      stack = obstructed(node, {&node, "has a length that is not known"})[output];
  }
  return results;
}

Pairings ItemTracer::through_loop_over_items(const Node& node, const Pairings& inputs) {
  const auto& loop = node.op.as<Loop>();
  const Graph& body = *node.op.bodies().front();
  const Obstacle mixing{&node, "may mix the items"};
  if (loop.carried > 0 || loop.body_decides || !inputs[Loop::limit_input].is_absent() ||
      !inputs[Loop::condition_input].is_absent()) {
    return obstructed(node, mixing);
  }

  // An item's iteration sees just what it would alone, but for its index.
  Pairings arguments{shared_of(body.inputs[0].edge->type)};
  arguments[0].obstacle = mixing;
  for (std::size_t input = Loop::first_carried_input; input < inputs.size(); ++input) {
    const Pairing& given = inputs[input];
    const std::size_t scanned = input - loop.first_scanned_input();
    if (!loop.is_scanned(input)) {
      if (!given.is_shared()) return obstructed(node, given.obstacle.value_or(mixing));
      arguments.push_back(given);
    } else if (is_scanned_by_item(loop, scanned, given) && !loop.scanned[scanned].reversed) {
      arguments.push_back(shared_of(slice_of(loop, scanned, given, count_).alone.type));
    } else {
      return obstructed(node, given.obstacle.value_or(mixing));
    }
  }
  if (most_iterations(loop, inputs) != 1) return obstructed(node, mixing);

  Pairings outputs = walk(body, std::move(arguments));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Loop::Direction& direction = loop.stacked[index];
    const Pairing step = outputs[index];
    if (!step.is_shared() || !step.has_fixed_shapes() || direction.reversed) {
      return obstructed(node, step.obstacle.value_or(mixing));
    }
    outputs[index] = {stack_of(direction, 1, step).alone, stack_of(direction, count_, step).batch};
    outputs[index].stacking = {
        checked_axis(direction.axis, step.alone.type.shape.value_or(Shape()).rank() + 1)};
  }
  return outputs;
}

}  // namespace troupe::ir
