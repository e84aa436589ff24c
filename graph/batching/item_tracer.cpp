#include "graph/batching/item_tracer.hpp"

#include <algorithm>

#include "graph/ops/data/views.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// Shapes and indices are computed up to this size. Larger values count as unknown.
constexpr std::int64_t most_computed_elements = 1 << 16;

bool is_small(const Type& type) {
  return Pairing::is_fixed(type) &&
         type.shape.value_or(Shape()).element_count() <= most_computed_elements;
}

bool has_effects(const Node& node, const Pairings& inputs) {
  constexpr std::size_t training = 2;
  if (!node.op.is<ops::Dropout>()) return node.op.traits().effectful;
  if (node.input(training) == nullptr) return false;
  const Pairing& mode = inputs[training];
  return !mode.is_shared() || !mode.is_known() || to_doubles(mode.alone.value) != std::vector{0.0};
}

Tensor measured(const Op& op, const Shape& shape) {
  if (op.is<ops::Size>()) return Tensor::scalar(shape.element_count());
  return list_of(reported_dims(op.as<ops::Shape>(), shape));
}

/// The first obstacle among the inputs, or among those whose elements matter.
std::optional<Obstacle> inherited(const Op& op, std::span<const Pairing> inputs, bool of_any) {
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].obstacle && (of_any || !only_shapes(op, input)))
      return inputs[input].obstacle;
  }
  return std::nullopt;
}

bool reads_items(const PairedNode& node) {
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (node.inputs[input].stacking && !only_shapes(node.op, input)) return true;
  }
  return false;
}

std::string_view fault_of(const Pairings& inputs, const Pairing& output) {
  if (output.alone.type.kind != Value::Kind::tensor) return "gives a value that is no tensor";
  if (!output.has_fixed_shapes()) return "gives a value whose size depends on the data";
  return output.is_known() ||
                 std::ranges::none_of(
                     inputs, [](const Pairing& input) { return input.stacking.has_value(); })
             ? "depends on the size of the batch"
             : "may mix the items";
}

}  // namespace

Pairings ItemTracer::walk(const Graph& graph, Pairings inputs) {
  Pairings values(graph.edges.size());
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    values[graph.inputs[input].edge->id] = std::move(inputs[input]);
  }
  const auto value_of = [&](const Edge* edge) -> Pairing {
    if (edge == nullptr) return {};
    if (!edge->constant) return values[edge->id];
    const Fact fact{edge->type, edge->constant->resident()};
    return {fact, fact};
  };

  for (const Node& node : graph.nodes) {
    Pairings operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), value_of);
    if (has_effects(node, operands)) effect = {&node, "has effects or state"};
    Pairings results = node.op.is<ops::If>()     ? through_branches(node, operands)
                       : node.op.is<ops::Loop>() ? through_loop(node, operands)
                                                 : through_operator(node, operands);
    if (amend) amend(graph, node, operands, results);
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      values[node.outputs[index]->id] = std::move(results[index]);
    }
  }
  Pairings outputs;
  for (const Terminal& output : graph.outputs) outputs.push_back(value_of(output.edge));
  return outputs;
}

Pairings ItemTracer::through_operator(const Node& node, const Pairings& inputs) {
  Pairings outputs(node.outputs.size());
  const std::optional<Inference> alone = infer(node, inputs, &Pairing::alone, outputs);
  if (std::ranges::all_of(inputs, &Pairing::is_shared)) {
    for (Pairing& output : outputs) output.batch = output.alone;
    return outputs;
  }
  const std::optional<Inference> batch = infer(node, inputs, &Pairing::batch, outputs);
  const bool has_shapes = std::ranges::all_of(
      inputs, [](const Pairing& input) { return input.is_absent() || input.has_fixed_shapes(); });

  for (std::size_t index = 0; index < outputs.size(); ++index) {
    Pairing& output = outputs[index];
    const bool is_sized = alone && batch && has_shapes && output.has_fixed_shapes();
    if (is_sized && settle({node.op, inputs, *alone, *batch}, index, output)) continue;
    output.obstacle = inherited(node.op, inputs, !is_sized)
                          .value_or(Obstacle{&node, !alone   ? "cannot take an item's shapes"
                                                    : !batch ? "cannot take the shapes of a batch"
                                                             : fault_of(inputs, output)});
  }
  return outputs;
}

std::optional<Inference> ItemTracer::infer(const Node& node, const Pairings& inputs,
                                           Fact Pairing::* side, Pairings& outputs) const try {
  std::vector<Fact> facts;
  std::vector<Tensor> values;
  bool is_known = true;
  for (const Pairing& input : inputs) {
    facts.push_back(input.*side);
    values.push_back((input.*side).value);
    is_known &= input.is_absent() || values.back();
  }
  Inference inference(node.op, std::move(facts), outputs.size());
  const Traits& traits = node.op.traits();
  if (traits.reads_only_shape && Pairing::is_fixed(inference.type(0))) {
    values = {measured(node.op, inference.shape(0))};
  } else if (is_known && !traits.opaque && !traits.effectful && !node.op.def().is_deferred() &&
             std::ranges::all_of(inference.outputs(), is_small)) {
    values = evaluate_(node.op, values, outputs.size());
  } else {
    values.assign(outputs.size(), Tensor());
  }
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    outputs[index].*side = {inference.outputs()[index], values[index]};
  }
  return inference;
} catch (const Error& error) {
  if (error.code() == ErrorCode::out_of_memory) throw;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    outputs[index].*side = {node.outputs[index]->type};
  }
  return std::nullopt;
}

bool ItemTracer::settle(const PairedNode& node, std::size_t index, Pairing& output) {
  const Shape shape = output.alone.type.shape.value_or(Shape());
  const Shape batch_shape = output.batch.type.shape.value_or(Shape());
  if (output.is_known() ? output.alone.value == output.batch.value
                        : shape == batch_shape && shape.element_count() == 0) {
    return true;
  }
  const bool is_clear = !inherited(node.op, node.inputs, false);
  if (shape == batch_shape) return is_clear && !reads_items(node) && reads_alike(node);

  const std::optional<std::size_t> axis = stacked_axis(shape, batch_shape, count_);
  if (!axis) return false;
  if (is_clear) output.stacking = stacking_through(node, index, shape, *axis);
  if (!output.stacking) {
    output.stacking = output.is_known()
                          ? stacking_of(output.alone.value, output.batch.value, count_)
                          : stacking_of_picks(node, output);
  }
  if (!output.stacking) return false;
  if (shape[*axis] == 1) output.stacking->run = 1;
  is_assumed |= node.op.traits().opaque;
  return true;
}

std::optional<Stacking> ItemTracer::stacking_through(const PairedNode& node, std::size_t index,
                                                     const Shape& shape, std::size_t axis) {
  if (!reads_items(node)) {
    if (node.op.is<ops::Tile>()) return Stacking{axis, shape[axis]};
    if (!node.op.is<ops::Expand, ops::ConstantOfShape>()) return std::nullopt;
    return Stacking{axis, Stacking::any_run};
  }
  if (node.op.traits().opaque) return Stacking{axis, shape[axis]};
  if (const std::optional<Stacking>& given = node.inputs[0].stacking;
      given && node.op.is<ops::Reshape, ops::Flatten, ops::Squeeze, ops::Unsqueeze>()) {
    return reshaped(*given, node.alone.shape(0), shape, axis);
  }

  // An axis that is carried over makes the output longer, so `axis` is where each of them went.
  std::int64_t run = Stacking::any_run;
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    const std::optional<Stacking>& given = node.inputs[input].stacking;
    if (!given || only_shapes(node.op, input)) continue;
    if (!keeps_apart(node, input, given->axis, index)) return std::nullopt;
    if (given->run == Stacking::any_run) continue;
    if (run != Stacking::any_run && run != given->run) return std::nullopt;
    run = given->run;
  }
  if (run != Stacking::any_run && shape[axis] % run != 0) return std::nullopt;
  return Stacking{axis, run};
}

std::optional<Stacking> ItemTracer::stacking_of_picks(const PairedNode& node,
                                                      const Pairing& output) const {
  if (!node.op.is<ops::Gather, ops::GatherElements, ops::GatherND>()) return std::nullopt;
  const Pairing& data = node.inputs[0];
  const Pairing& indices = node.inputs[1];
  if (!data.stacking || !indices.is_known() || !is_small(data.batch.type) ||
      !is_small(output.batch.type)) {
    return std::nullopt;
  }
  const Shape& shape = node.alone.shape(0);
  const auto picks = [&](std::int64_t count, const Fact& at) {
    return evaluate_(node.op, {numbered(shape, *data.stacking, count), at.value}, 1).front();
  };
  return stacking_of(picks(1, indices.alone), picks(count_, indices.batch), count_,
                     shape.element_count());
}

}  // namespace troupe::ir
