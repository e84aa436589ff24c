#include <algorithm>

#include "graph/cpu/passes.hpp"
#include "graph/cpu/sizes.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {

void simplify_sizes(Graph& graph, const Evaluator& evaluate) {
  Sizes sizes(evaluate);
  // By rank and elements.
  std::map<std::pair<std::size_t, SizeList>, Edge*> computed;
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    sizes.note(node);
    if (node.outputs.size() != 1) return;
    Edge* const output = node.outputs[0];
    const std::optional<SizeList> elements = sizes.elements(output);
    if (!elements) return;
    const Shape shape = output->type.shape.value_or(Shape());
    if (std::ranges::all_of(*elements, &Size::is_constant)) {
      Integers values;
      for (const Size& element : *elements) values.push_back(element.factor);
      const Tensor value = Tensor::of<std::int64_t>(shape, values).cast(output->type.dtype);
      return rewriter.forward(output, graph.add_constant(value, output->name));
    }
    // One that has lost its readers is gone.
    Edge*& first = computed[{shape.rank(), *elements}];
    first != nullptr && first->uses > 0 ? rewriter.forward(output, first) : void(first = output);
  });
  fold_constants(graph, evaluate, Hoisting::off);
  merge_duplicates(graph);
}

}  // namespace troupe::ir
