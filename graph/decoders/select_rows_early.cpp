// A decoder computes logits for every position, though generation reads only the last.

#include <algorithm>
#include <ranges>

#include "graph/decoders/passes.hpp"
#include "graph/ir/dims.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// Whether the node picks whole rows of its first input, and no more of them than that has.
bool selects_rows(const Node& node) {
  if (!node.op.is<ops::Slice, ops::Gather, ops::GatherND>() || !node.inputs[0]->type.shape)
    return false;
  const std::size_t rank = node.inputs[0]->type.shape.value_or(Shape()).rank();
  if (node.op.is<ops::Slice>()) {
    const Edge* const axes = node.input(3);
    return axes != nullptr && axes->constant && rank > 0 &&
           !checked_axes(to_integers(axes->constant->load()), rank)[rank - 1];
  }
  const std::optional<Shape>& indices = node.inputs[1]->type.shape;
  if (!indices) return false;
  if (node.op.is<ops::Gather>())
    return indices->element_count() == 1 &&
           checked_axis(node.op.as<ops::Gather>().axis, rank) + 1 < rank;
  // One position for each item.
  const auto batch = static_cast<std::size_t>(node.op.as<ops::GatherND>().batch_dims);
  return indices->rank() == batch + 1 && indices->back() == 1 && batch + 1 < rank;
}

bool is_product(const Node& node) { return node.op.is<ops::MatMul, ops::FusedMatMul>(); }

/// Whether each row of its result depends on the same row of its first input, and on constants that
/// are alike for all rows.
bool treats_rows_alone(const Node& node) {
  const Op& op = node.op;
  const bool is_norm =
      (op.is<ops::RMSNormalization>() && op.as<ops::RMSNormalization>().axis == -1) ||
      (op.is<ops::LayerNormalization>() && op.as<ops::LayerNormalization>().axis == -1);
  if (node.outputs.size() != 1 ||
      !(is_product(node) || is_norm || op.is<ops::Cast>() || op.traits().elementwise))
    return false;
  for (std::size_t index = 1; index < node.inputs.size(); ++index) {
    const Edge* const input = node.inputs[index];
    if (input == nullptr) continue;
    if (!input->constant) return false;
    const std::size_t rank = input->constant->shape().rank();
    if (is_product(node) && index == 1 ? rank != 2 : rank > 1) return false;
  }
  return !node.inputs[0]->constant && dtypes::floats.contains(node.inputs[0]->type.dtype);
}

}  // namespace

void select_rows_early(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (!selects_rows(node)) return;
    // Enough for a soft cap, the output layer and its normalisation.
    constexpr std::size_t most_steps = 10;
    std::vector<const Node*> steps;
    Edge* rows = node.inputs[0];
    while (steps.size() < most_steps && rows->uses == 1) {
      const Node* const step = rows->open_producer();
      if (step == nullptr || !treats_rows_alone(*step)) break;
      rows = steps.emplace_back(step)->inputs[0];
    }
    if (std::ranges::none_of(steps, [](const Node* step) { return is_product(*step); })) return;
    steps.push_back(&node);
    for (const Node* const step : std::views::reverse(steps)) {
      Edges inputs = step->inputs;
      inputs[0] = rows;
      rows = rewriter.pen(step->name).add(step->op, std::move(inputs)).front();
    }
    rewriter.supersede({rows});
  });
}

}  // namespace troupe::ir
