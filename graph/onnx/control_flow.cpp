#include "graph/onnx/control_flow.hpp"

#include "graph/onnx/values.hpp"
#include "troupe/ops.hpp"

namespace troupe::onnx_import {
namespace {

using ir::Body;
using ir::Edge;
using ir::Edges;
using ir::emit;
using ir::Integers;
using ir::Pen;
using ir::Term;
using ops::Loop;

const onnx::GraphProto& take_graph(NodeDraft& node, std::string_view key) {
  return node.take_message(key, onnx::AttributeProto::GRAPH).g();
}

/// The inputs of a Loop node: these two, and then the inputs of `node` from `first` on.
Edges loop_inputs(Edge* limit, Edge* condition, NodeDraft& node, std::size_t first) {
  Edges inputs = node.inputs.variadic(first);
  inputs.insert(inputs.begin(), {limit, condition});
  return inputs;
}

/// The shape of a step as the body's `output` declares it, with 0 for what that leaves open.
/// Nothing unless it says more than is `inferred`. Declarations are often stale, so they never
/// overrule that.
std::optional<Shape> declared_step(const onnx::ValueInfoProto& output,
                                   const std::optional<Shape>& inferred) {
  const std::optional<Shape> declared = type_from(output.type()).shape;
  if (!declared || declared->rank() == 0 || (inferred && inferred->rank() != declared->rank()))
    return std::nullopt;
  Shape step = inferred.value_or(Shape::filled(declared->rank(), dynamic));
  bool says_more = !inferred;
  for (std::size_t axis = 0; axis < step.rank(); ++axis) {
    if (step[axis] != dynamic) continue;
    says_more |= (*declared)[axis] != dynamic;
    step[axis] = std::max<std::int64_t>((*declared)[axis], 0);
  }
  return says_more ? std::optional(step) : std::nullopt;
}

/// `stack`, which takes the shape `empty` if `rows` is 0.
Edge* or_empty(Term stack, Term rows, const Shape& empty) {
  ir::Graph& graph = stack.pen().graph;
  Body none(graph);
  Pen pen{none.graph()};
  // Where its rank is known, a 0 keeps whatever the loop could tell from its inputs.
  const ops::Reshape op{.allowzero = !stack.type().shape};
  none.add_output(
      emit(op, {pen(none.capture(stack.edge())), pen.constant(ir::list_of(empty))}).edge());
  Body some(graph);
  some.add_output(some.capture(stack.edge()));
  return Body::to_if(equals(rows, 0).edge(), std::move(none), std::move(some))
      .add_to({graph, stack.pen().name + "/empty"})
      .front();
}

/// Adds a loop whose body is `proto`. Without an iteration, only the declarations of that may tell
/// the shapes of its stacks.
Edges add_loop(NodeDraft& node, const ir::ControlNode& control, const onnx::GraphProto& proto) {
  const auto& loop = control.op.as<Loop>();
  Edges results = control.add_to(node.pen);
  const int first_step = proto.output_size() - static_cast<int>(loop.stacked.size());
  for (int index = 0; index < std::ssize(loop.stacked); ++index) {
    const std::size_t output = loop.carried + index;
    const std::optional<Shape> step = declared_step(
        proto.output(first_step + index), control.op.bodies()[0]->outputs[output].edge->type.shape);
    if (!step || !node.wants_output(output)) continue;
    const Term stack = node.pen(results[output]);
    const Term rows =
        loop.scanned.empty()
            ? stack.length(0)
            : node.pen(control.inputs[loop.first_scanned_input()]).length(loop.scanned[0].axis);
    results[output] = or_empty(stack, rows, ir::stack_shape(loop.stacked[index], 0, *step));
  }
  return results;
}

/// A scalar for the body's input of that number, which some exporters declare as a list of one.
Edge* as_declared(Term scalar, const onnx::GraphProto& proto, int input) {
  const bool is_list =
      input < proto.input_size() && proto.input(input).type().tensor_type().shape().dim_size() == 1;
  return (is_list ? scalar.unsqueezed({0}) : scalar).edge();
}

std::vector<Loop::Direction> take_directions(NodeDraft& node, std::string_view axes_key,
                                             std::string_view directions_key, std::size_t count) {
  const auto take = [&](std::string_view key) {
    Integers list = node.take<Integers>(key).value_or(Integers(count));
    require(list.size() == count, "{} has {} entries, but needs {}", key, list.size(), count);
    return list;
  };
  const Integers axes = take(axes_key);
  const Integers reversed = take(directions_key);
  std::vector<Loop::Direction> directions;
  for (std::size_t index = 0; index < count; ++index) {
    directions.push_back({axes[index], reversed[index] != 0});
  }
  return directions;
}

/// Before opset 9, a Scan's inputs and outputs had the batch for their first axis, and each of its
/// sequences could have a length of its own. That is a loop over the batch around the usual one.
Edges scan_batch(NodeDraft& node, const onnx::GraphProto& proto, const Loop& loop) {
  Edges inputs = loop_inputs(nullptr, nullptr, node, 1);
  Edge* const lengths = node.inputs.optional(0);
  if (lengths != nullptr) inputs.push_back(lengths);
  const Loop over_batch{.scanned = std::vector<Loop::Direction>(inputs.size() - 2),
                        .stacked = std::vector<Loop::Direction>(loop.output_count())};
  Body item(node.graph, over_batch, inputs);

  Edges sequences{nullptr, nullptr};
  sequences.insert(sequences.end(), item.parameters().begin() + 1, item.parameters().end());
  Pen pen{item.graph()};
  Term padding;
  if (lengths != nullptr) {
    const Term length = pen(sequences.back()).unsqueezed({0});
    sequences.pop_back();
    padding = length.list({0, pen(sequences.back()).shape(0, 1) - length});
    for (Edge*& data : std::span(sequences).subspan(loop.first_scanned_input())) {
      data = pen(data).sliced(0, 0, length).edge();
    }
  }

  Body step(item, loop, sequences);
  const Edges arguments(step.parameters().begin() + 1, step.parameters().end());
  step.add_outputs(node.import_body(proto, step, arguments));
  const Edges results = std::move(step).to_loop(loop, sequences).add_to({item.graph(), "steps"});
  for (std::size_t index = 0; Term result : pen(results)) {
    if (padding && index++ >= loop.carried) {
      result = emit(ops::Pad{}, {result, padding, {}, result.integers({0})});
    }
    item.add_output(result.edge());
  }
  return std::move(item).to_loop(over_batch, inputs).add_to(node.pen);
}

}  // namespace

Edges translate_if(NodeDraft& node) {
  const auto branch = [&](std::string_view key) {
    Body body(node.graph);
    body.add_outputs(node.import_body(take_graph(node, key), body, {}));
    return body;
  };
  Body then = branch("then_branch");
  Body otherwise = branch("else_branch");
  node.refuse_other_attributes();
  return Body::to_if(node.inputs.required(0), std::move(then), std::move(otherwise))
      .add_to(node.pen);
}

Edges translate_loop(NodeDraft& node) {
  const onnx::GraphProto& proto = take_graph(node, "body");
  node.refuse_other_attributes();
  const Edges inputs = loop_inputs(node.inputs.optional(0), node.inputs.optional(1), node,
                                   Loop::first_carried_input);
  Loop loop{.carried = inputs.size() - Loop::first_carried_input, .body_decides = true};
  require(std::cmp_greater(proto.output_size(), loop.carried),
          "its body gives {} values, but needs at least {}", proto.output_size(), loop.carried + 1);
  loop.stacked.resize(proto.output_size() - 1 - loop.carried);

  Body body(node.graph, loop, inputs);
  Edges arguments = body.parameters();
  Pen pen{body.graph()};
  arguments[0] = as_declared(pen(arguments[0]), proto, 0);
  // An iteration runs only if its condition was true.
  arguments.insert(arguments.begin() + 1,
                   as_declared(pen.constant(Tensor::scalar(true)), proto, 1));
  const Edges results = node.import_body(proto, body, arguments);
  body.add_outputs(std::span(results).subspan(1));
  body.add_output(results[0]);
  return add_loop(node, std::move(body).to_loop(loop, inputs), proto);
}

Edges translate_scan(NodeDraft& node) {
  const onnx::GraphProto& proto = take_graph(node, "body");
  const bool has_batch = node.opset < 9;
  const std::int64_t given = std::ssize(node.inputs.variadic(has_batch ? 1 : 0));
  const std::int64_t scanned = node.take<std::int64_t>("num_scan_inputs").value_or(0);
  require(scanned >= 1 && scanned <= given, "num_scan_inputs is {}, but must be from 1 to {}",
          scanned, given);
  Loop loop{.carried = static_cast<std::size_t>(given - scanned), .keeps_shapes = true};
  require(std::cmp_greater_equal(proto.output_size(), loop.carried),
          "its body gives {} values, but needs at least {}", proto.output_size(), loop.carried);
  loop.scanned = take_directions(node, "scan_input_axes",
                                 has_batch ? "directions" : "scan_input_directions", scanned);
  loop.stacked = take_directions(node, "scan_output_axes", "scan_output_directions",
                                 proto.output_size() - loop.carried);
  node.refuse_other_attributes();
  if (has_batch) return scan_batch(node, proto, loop);

  const Edges inputs = loop_inputs(nullptr, nullptr, node, 0);
  Body body(node.graph, loop, inputs);
  const Edges arguments(body.parameters().begin() + 1, body.parameters().end());
  body.add_outputs(node.import_body(proto, body, arguments));
  return add_loop(node, std::move(body).to_loop(loop, inputs), proto);
}

Edges translate_sequence_map(NodeDraft& node) {
  const onnx::GraphProto& proto = take_graph(node, "body");
  node.refuse_other_attributes();
  const Loop loop{.carried = static_cast<std::size_t>(proto.output_size())};
  // The loop carries a sequence for each output, whose dtype only the body can tell.
  Edge open_sequence{0, {}, {.kind = Value::Kind::sequence}};
  Edges inputs{emit(ops::SequenceLength{}, {node.term(0)}).edge(), nullptr};
  inputs.resize(inputs.size() + loop.carried, &open_sequence);

  Body body(node.graph, loop, inputs);
  Pen pen{body.graph()};
  const ir::Terms parameters = pen(body.parameters());
  Edges arguments = body.capture(node.inputs.variadic(0));
  for (Edge*& argument : arguments) {
    if (argument->type.kind != Value::Kind::sequence) continue;
    argument = emit(ops::SequenceAt{}, {pen(argument), parameters[0]}).edge();
  }
  for (std::size_t index = 0; const Term result : pen(node.import_body(proto, body, arguments))) {
    inputs[Loop::first_carried_input + index] =
        node.pen.add(ir::Op(ops::SequenceEmpty{result.dtype()}), {}).front();
    body.add_output(emit(ops::SequenceInsert{}, {parameters[++index], result}).edge());
  }
  return std::move(body).to_loop(loop, inputs).add_to(node.pen);
}

}  // namespace troupe::onnx_import
