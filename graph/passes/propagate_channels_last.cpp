#include <algorithm>

#include "graph/ir/internal_ops.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {
namespace {

/// Whether the two layouts differ for `edge`. With one channel or one pixel, they do not.
bool has_two_layouts(const Edge* edge) {
  if (edge == nullptr || edge->constant || !edge->type.shape) return false;
  const Shape& shape = *edge->type.shape;
  return shape.rank() >= 3 && shape[1] != 1 && shape.slice(2).element_count() != 1;
}

}  // namespace

void propagate_channels_last(Graph& graph) {
  std::unordered_set<const Edge*> channels_last;
  std::unordered_map<const Edge*, Edge*> converted;

  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    const Traits& traits = node.op.traits();
    // An output is laid out in rows in the end, which is cheaper before an image is enlarged.
    const bool enlarges_output =
        node.op.is<ops::Resize>() &&
        std::ranges::count(graph.outputs, node.outputs[0], &Terminal::edge) > 0;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      Edge* const input = node.inputs[index];
      const bool enters = traits.channels_last && index == 0 && !channels_last.contains(input);
      const bool leaves = (!traits.strided || enlarges_output) && channels_last.contains(input);
      if (!(enters || leaves) || !has_two_layouts(input)) continue;
      // A kernel converts its own input, so a node of its own pays only when it is shared.
      if (input->uses == 1 && !enlarges_output && !converted.contains(input)) continue;
      Edge*& twin = converted[input];
      if (twin == nullptr) twin = rewriter.pen("").add(Op(ops::Relayout{enters}), {input})[0];
      rewriter.set_input(index, twin);
    }

    const auto is_channels_last = [&](const Edge* input) { return channels_last.contains(input); };
    if (traits.channels_last ||
        (traits.keeps_layout && std::ranges::any_of(node.inputs, is_channels_last))) {
      channels_last.insert(node.outputs.begin(), node.outputs.end());
    }
  });
}

}  // namespace troupe::ir
