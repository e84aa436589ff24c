// A 16-bit cache starts out between two Casts, one on each side of the node that writes to it.
// Those are moved outwards, through branches and loops, until they cancel or reach the model's
// ports.

#include <algorithm>
#include <unordered_set>

#include "graph/cpu/passes.hpp"
#include "graph/decoders/caches.hpp"
#include "graph/ir/attention_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

bool is_view(const Node& node) { return node.op.is<ops::Unsqueeze, ops::Expand, ops::Gather>(); }

/// What the views that lead to `edge` start from. Repeating heads takes three.
const Edge* before_views(const Edge* edge) {
  for (int step = 0; step < 3 && edge->producer != nullptr && is_view(*edge->producer); ++step)
    edge = edge->producer->inputs[0];
  return edge;
}

Edge* cast_to(Pen pen, Edge* edge, DType dtype) { return pen(edge).as(dtype).edge(); }

/// Adds `op` in the current node's place, and gives its outputs the dtypes that the node's have.
void supersede_with(const Node& node, Rewriter& rewriter, const Op& op, const Edges& inputs) {
  Edges outputs = rewriter.pen().add(op, inputs, node.outputs.size());
  for (std::size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = cast_to(rewriter.pen(), outputs[index], node.outputs[index]->type.dtype);
  rewriter.supersede(outputs);
}

/// Has the nodes that write to the float32 caches of attention do so in `halves`.
void narrow_writers(Graph& graph, DType halves) {
  std::unordered_set<const Edge*> attended;
  for (const Node& node : graph.nodes) {
    if (node.op.is<ops::GroupQueryAttention>()) attended.insert({node.outputs[1], node.outputs[2]});
    if (node.op.is<ops::Attention>())
      attended.insert({before_views(node.inputs[1]), before_views(node.inputs[2])});
  }
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    Edges inputs = node.inputs;
    for (const Edge* const output : node.outputs) {
      const std::optional<std::size_t> past =
          attended.contains(output) ? past_of(*output) : std::nullopt;
      if (!past) continue;
      if (output->type.dtype != DType::float32 || inputs[*past]->producer != nullptr ||
          inputs[*past]->constant)
        return;
      inputs[*past] = cast_to(rewriter.pen(), inputs[*past], halves);
      if (*past == 0) inputs[1] = cast_to(rewriter.pen(), inputs[1], halves);
    }
    if (inputs != node.inputs) supersede_with(node, rewriter, node.op, inputs);
  });
}

/// Has the readers of a widened cache that can do so read its 16 bits.
void read_narrow_forms(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    for (std::size_t input = 1; input < 3 && node.op.is<ops::Attention>(); ++input) {
      if (Edge* const narrow = narrow_form(node.inputs[input])) rewriter.set_input(input, narrow);
    }
    Edge* const narrow = narrow_form(node.input(0));
    if (narrow == nullptr) return;
    if (node.op.traits().reads_only_shape) {
      rewriter.set_input(0, narrow);
    } else if (node.op.is<ops::Cast>() && node.outputs[0]->type.dtype == narrow->type.dtype) {
      rewriter.forward(node.outputs[0], narrow);
    } else if (is_view(node) && past_of(*before_views(narrow))) {
      Edges inputs = node.inputs;
      inputs[0] = narrow;
      supersede_with(node, rewriter, node.op, inputs);
    }
  });
}

/// The cache behind an output, if that is float32 and the cache has 16 bits.
std::optional<Cache> widened_cache(const Graph& graph, std::size_t output) {
  if (graph.outputs[output].edge->type.dtype != DType::float32) return std::nullopt;
  const std::optional<Cache> cache = cache_behind(graph, output);
  return cache && dtypes::halves.contains(cache->dtype) &&
                 graph.inputs[cache->input].edge->type.dtype == DType::float32
             ? cache
             : std::nullopt;
}

/// Copies `written` into `body`, with Casts wherever an argument or a result has another dtype.
void refill(Body& body, const Graph& written, Edges arguments, const std::vector<DType>& results) {
  const Pen pen{body.graph(), "cache"};
  for (std::size_t index = 0; index < arguments.size(); ++index)
    arguments[index] = cast_to(pen, arguments[index], written.inputs[index].edge->type.dtype);
  for (std::size_t index = 0; Edge* const result : Copier(body).splice(written, arguments)) {
    const DType dtype = results[index++];
    body.add_output(dtype != DType::undefined ? cast_to(pen, result, dtype) : result);
  }
}

/// Has a Loop or an If take and give its 16-bit caches as they are.
void pass_narrow_forms(const Node& node, Rewriter& rewriter) {
  const Bodies& bodies = node.op.bodies();
  const bool is_loop = node.op.is<Loop>();
  const auto first_input = [&](std::size_t body) {
    return is_loop ? 1 : first_captured_input(node.op, body);
  };
  Edges inputs = node.inputs;
  std::vector<DType> results(bodies[0]->outputs.size(), DType::undefined);
  for (std::size_t body = 0; body < bodies.size(); ++body) {
    for (std::size_t output = 0; output < (is_loop ? node.op.as<Loop>().carried : results.size());
         ++output) {
      const std::optional<Cache> cache = widened_cache(*bodies[body], output);
      if (!cache || (is_loop && cache->input != 1 + output)) continue;
      Edge*& input = inputs[first_input(body) + cache->input];
      input = cast_to(rewriter.pen(), input, results[output] = cache->dtype);
    }
  }
  if (inputs == node.inputs) return;

  const auto branch = [&](std::size_t index) {
    Body body(rewriter.graph());
    const auto captured =
        std::span(inputs).subspan(first_input(index), bodies[index]->inputs.size());
    refill(body, *bodies[index], body.capture(captured), results);
    return body;
  };
  const auto loop = [&] {
    const auto& op = node.op.as<Loop>();
    const Edges own(inputs.begin(),
                    inputs.begin() + static_cast<std::ptrdiff_t>(op.first_captured_input()));
    Body body(rewriter.graph(), op, own);
    Edges arguments = body.parameters();
    for (Edge* const outer : std::span(inputs).subspan(own.size()))
      arguments.push_back(body.capture(outer));
    refill(body, *bodies[0], arguments, results);
    return std::move(body).to_loop(op, own);
  };
  const ControlNode rebuilt = is_loop ? loop() : Body::to_if(inputs[0], branch(0), branch(1));
  const Op op = rebuilt.op.map_bodies([](const Graph& written) {
    Graph body = written.copy();
    read_narrow_forms(body);
    return body;
  });
  supersede_with(node, rewriter, op, rebuilt.inputs);
}

void narrow(Graph& graph, DType halves) {
  rewrite_bodies(graph, [&](Graph& body) { narrow(body, halves); });
  if (halves != DType::undefined) narrow_writers(graph, halves);
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (node.op.is<Loop, ops::If>()) pass_narrow_forms(node, rewriter);
  });
  read_narrow_forms(graph);
}

/// A stream may then feed such an output back as it is, if every reader of the input takes any
/// dtype.
void leave_outputs_narrow(Graph& graph) {
  std::unordered_set<const Edge*> needs_floats;
  for (const Node& node : graph.nodes) {
    if (!node.op.is<ops::Cast>() && !node.op.traits().reads_only_shape)
      needs_floats.insert(node.inputs.begin(), node.inputs.end());
  }
  for (const Terminal& output : graph.outputs) needs_floats.insert(output.edge);
  for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
    const std::optional<Cache> cache = widened_cache(graph, index);
    Edge*& output = graph.outputs[index].edge;
    Edge* const narrow = narrow_form(output);
    if (!cache || narrow == nullptr || needs_floats.contains(graph.inputs[cache->input].edge))
      continue;
    --std::exchange(output, narrow)->uses;
    ++narrow->uses;
  }
  Rewriter::sweep(graph, [](Node& /*node*/, Rewriter& /*rewriter*/) {});
}

}  // namespace

void narrow_caches(Graph& graph, DType halves) {
  const auto has_narrow_cache = [&](const Node& node) {
    if (halves != DType::undefined && node.op.is<ops::Attention, ops::GroupQueryAttention>())
      return true;
    return std::ranges::any_of(node.outputs, [](const Edge* output) {
      return dtypes::halves.contains(output->type.dtype) && past_of(*output);
    });
  };
  const auto pass = [&](Graph& target) {
    narrow(target, halves);
    leave_outputs_narrow(target);
  };
  run_pass(graph, "narrows caches", pass, any_node(graph, has_narrow_cache));
}

}  // namespace troupe::ir
