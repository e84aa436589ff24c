#include "graph/gradients/backward.hpp"

#include "graph/ir/expansion.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {

Term Backward::input(std::size_t index) const {
  return pass.pen(index < inputs_.size() ? inputs_[index] : nullptr);
}

Term Backward::stored_gradient(std::size_t index) const {
  return index < outputs_.size() ? pass.gradient_of(outputs_[index]) : Term();
}

Term Backward::gradient(std::size_t index) const {
  const Term stored = stored_gradient(index);
  return stored ? stored.dense() : output(index).zeros();
}

Term Backward::optional_output(std::size_t index) {
  if (index >= node.outputs.size()) {
    Edges outputs = node.outputs;
    outputs.resize(index + 1);
    pass.extend(node, node.op, node.inputs, std::move(outputs));
  }
  return pass.pen(node.outputs[index]);
}

Terms Backward::through(FunctionRef<Terms()> define) const {
  Graph& graph = pass.pen.graph;
  Terms seeds;
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    seeds.push_back(stored_gradient(index));
  }
  const Node* const boundary = &graph.nodes.back();
  const Terms results = define();

  Differentiation inner(graph, &pass, boundary);
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (wants(index)) inner.want(inputs_[index]);
  }
  inner.spread();
  for (std::size_t index = 0; index < seeds.size(); ++index) {
    inner.add(results[index].edge(), seeds[index]);
  }
  inner.run();

  // A value that is several of the inputs gets the whole of its gradient once.
  std::unordered_set<const void*> given;
  Terms gradients;
  for (const Edge* const edge : inputs_) {
    const bool is_first = edge != nullptr && given.insert(identity_of(edge)).second;
    gradients.push_back(pass.pen(is_first ? inner.gradient_of(identity_of(edge)).edge() : nullptr));
  }
  inner.hand_over();
  return gradients;
}

Terms Backward::by_tracing(Terms settings) const {
  const Term x = input();
  const Term size = emit(ops::ReduceProd{.keepdims = false}, {x.shape()});
  settings.insert(settings.begin(), size.counted().reshaped_like(x));
  const Term sources = emit(node.op, settings, 1).front();
  const Term zeros = x.number(0).expanded(size.reshaped({1}));
  return {emit(ops::ScatterElements{.reduction = ops::ScatterND::Reduction::add},
               {zeros, sources.reshaped({-1}), gradient().reshaped({-1})})
              .reshaped_like(x)};
}

Terms gradient_of_definition(Backward& node) {
  Pen& pen = node.pass.pen;
  return node.through(
      [&] { return pen(expand(pen, node.node.op, node.node.inputs, node.output_count())); });
}

Terms same_elements(Backward& node) { return {node.gradient().reshaped_like(node.input())}; }

}  // namespace troupe::ir
