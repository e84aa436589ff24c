#include "graph/batching/item_scales.hpp"

#include <algorithm>

#include "graph/ir/copier.hpp"
#include "graph/ir/term.hpp"
#include "graph/passes/match.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// What a value is made from, since the last place where it was a real.
struct Ancestry {
  bool is_open() const { return has_bytes != has_scale; }
  bool is_closed() const { return has_bytes && has_scale; }

  /// Whether it depends on an input of the graph.
  bool varies = false;
  /// Whether it depends on a quantiser's bytes or zero point, and on its scale.
  bool has_bytes = false;
  bool has_scale = false;
};

/// Gives a reshaped tensor the dimensions back that were known, for the passes to see.
Term with_known_dims(Term x, const std::optional<Shape>& known, std::size_t open_axes) {
  if (!known || known->rank() == 0) return x;
  Integers dims(open_axes, 1);
  for (const std::int64_t dim : known->slice(1)) dims.push_back(dim == dynamic ? 1 : dim);
  return x.expanded(x.integers(dims));
}

class ItemScaler {
 public:
  ItemScaler(const Graph& source, std::size_t input, std::size_t axis)
      : source_(source), copier_(source), ancestries_(source.edges.size()) {
    for (const Terminal& given : source.inputs) ancestries_[given.edge->id].varies = true;
    Pen pen{copier_.graph(), "items"};
    count_ = pen(copier_[source.inputs[input].edge]).length(static_cast<std::int64_t>(axis)).edge();
  }

  /// The nodes that the loops replace are left for the passes to drop.
  Graph finish() && {
    for (const Node& node : source_.nodes) {
      copier_.copy(node);
      trace(node);
      if (node.outputs.size() == 1 && ancestry(node.outputs[0]).is_closed()) loop_up_to(node);
    }
    return std::move(copier_).finish();
  }

 private:
  Ancestry ancestry(const Edge* edge) const {
    return edge != nullptr ? ancestries_[edge->id] : Ancestry();
  }

  /// A bias joins the loop, so that it is fused and rounded as it is for an item alone.
  bool adds_bias(const Node& node) const {
    return node.op.is<ops::Add>() && std::ranges::any_of(both_orders(node), [&](const auto& terms) {
             return ancestry(terms.first).is_closed() && terms.first->uses == 1 &&
                    !ancestry(terms.second).varies;
           });
  }

  void trace(const Node& node) {
    Ancestry all;
    for (const Edge* const input : node.inputs) {
      const Ancestry own = ancestry(input);
      all.varies |= own.varies;
      if (!own.is_open() || node.op.traits().reads_only_shape) continue;
      all.has_bytes |= own.has_bytes;
      all.has_scale |= own.has_scale;
    }
    if (adds_bias(node)) all.has_bytes = all.has_scale = true;
    for (const Edge* const output : node.outputs) {
      const bool is_scale = node.outputs.size() > 1 && output == node.outputs[1];
      ancestries_[output->id] = is_quantizer(node) ? Ancestry{true, !is_scale, is_scale} : all;
    }
  }

  bool is_quantizer(const Node& node) const {
    return node.op.is<ops::DynamicQuantizeLinear>() && ancestry(node.inputs[0]).varies;
  }

  /// Adds `node` to `region`, after those that it needs. Returns false if they are too many.
  bool collect(const Node& node, std::vector<const Node*>& region, std::size_t depth = 0) const {
    constexpr std::size_t most_nodes = 32;
    if (std::ranges::count(region, &node) > 0) return true;
    if (region.size() + depth >= most_nodes || node.op.is_effectful()) return false;
    for (const Edge* const input : node.inputs) {
      if (input == nullptr || input->producer == nullptr || is_quantizer(node)) continue;
      const Ancestry own = ancestry(input);
      const bool joins = own.is_open() || !own.varies || adds_bias(node);
      if (joins && !collect(*input->producer, region, depth + 1)) return false;
    }
    region.push_back(&node);
    return true;
  }

  void loop_up_to(const Node& last) {
    std::vector<const Node*> region;
    const Edge* const result = last.outputs[0];
    if (!collect(last, region) || result->type.shape == Shape()) return;
    Pen pen{copier_.graph(), last.name};
    const Term count = pen(count_);

    ops::Loop loop{.stacked = {{}}};
    Edges own_inputs(ops::Loop::first_carried_input);
    for (const Node* const node : region) {
      if (!is_quantizer(*node)) continue;
      const Term x = pen(copier_[node->inputs[0]]);
      if (x.type().shape == Shape()) return;
      const Term by_item = x.shaped({count, x.length(0) / count, x.shape(1)});
      own_inputs.push_back(with_known_dims(by_item, x.type().shape, 2).edge());
      loop.scanned.emplace_back();
    }

    Body body(copier_.graph(), loop, own_inputs);
    auto slice = body.parameters().begin();
    Copier inside(body, &copier_);
    for (const Node* const node : region) {
      inside.copy(*node, node->op, is_quantizer(*node) ? Edges{*++slice} : inside[node->inputs]);
    }
    body.add_output(inside[result]);

    const Term stack = pen(std::move(body).to_loop(loop, own_inputs).add_to(pen).front());
    const Term joined = stack.shaped({count * stack.length(1), stack.shape(2)});
    copier_.bind(last, {with_known_dims(joined, result->type.shape, 1).edge()});
  }

  const Graph& source_;
  Copier copier_;
  std::vector<Ancestry> ancestries_;
  /// The number of items.
  Edge* count_;
};

}  // namespace

std::optional<Graph> with_item_scales(const Graph& graph, std::size_t input, std::size_t axis) {
  if (!Census(graph).has<ops::DynamicQuantizeLinear>()) return std::nullopt;
  return ItemScaler(graph, input, axis).finish();
}

}  // namespace troupe::ir
