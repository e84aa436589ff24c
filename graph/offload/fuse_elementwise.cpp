#include <algorithm>

#include "graph/ir/internal_ops.hpp"
#include "graph/offload/offload.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

using ops::FusedElementwise;
using Step = FusedElementwise::Step;

bool can_be_a_step(const Node& node) {
  const Op& op = node.op;
  if (node.placement != Placement::accelerator || node.outputs.size() != 1) return false;
  if (op.is<FusedElementwise, ops::Cast>()) return true;
  // Division by zero is an error, which has to name its own node.
  if (op.is<ops::Div, ops::Mod>()) return !is_integer(node.outputs[0]->type.dtype);
  if (op.is<ops::Clip>()) {
    // Its bounds do not broadcast.
    return std::ranges::all_of(std::span(node.inputs).subspan(1), [](const Edge* bound) {
      return bound == nullptr || bound->type.shape == Shape();
    });
  }
  return op.traits().elementwise;
}

std::vector<Step> steps_of(const Node& node) {
  if (node.op.is<FusedElementwise>()) return node.op.as<FusedElementwise>().steps;
  Step step{node.op, {}, node.outputs[0]->type.dtype};
  for (std::size_t index = 0; index < node.inputs.size(); ++index)
    step.operands.emplace_back(index);
  return {step};
}

/// A node together with those that only it reads.
class Chain {
 public:
  explicit Chain(const Node& last) {
    add_steps(last, [&](Edge* edge) {
      const Node* const producer = edge->open_producer();
      const bool joins = producer != nullptr && can_be_a_step(*producer) &&
                         std::cmp_equal(edge->uses, std::ranges::count(last.inputs, edge));
      if (!joins) return add_input(edge);
      const auto [known, is_new] = joined_.try_emplace(edge);
      if (is_new) known->second = add_steps(*producer, [&](Edge* far) { return add_input(far); });
      return known->second;
    });
    for (Step& step : fused.steps) {
      for (std::optional<std::size_t>& operand : step.operands) {
        if (operand && *operand >= first_step) *operand += inputs.size() - first_step;
      }
    }
  }

  bool is_worthwhile() const {
    return !joined_.empty() && inputs.size() <= FusedElementwise::most_inputs &&
           fused.steps.size() <= FusedElementwise::most_steps;
  }

  Edges inputs;
  FusedElementwise fused;

 private:
  /// Steps are numbered from here until it is known how many inputs there are.
  static constexpr std::size_t first_step = std::size_t{1} << 32;

  std::size_t add_input(Edge* edge) {
    const auto known = std::ranges::find(inputs, edge);
    if (known != inputs.end()) return known - inputs.begin();
    inputs.push_back(edge);
    return inputs.size() - 1;
  }

  /// Returns the number of the node's result.
  std::size_t add_steps(const Node& node, FunctionRef<std::size_t(Edge*)> number_of) {
    std::vector<std::optional<std::size_t>> numbers;
    for (Edge* const input : node.inputs) {
      numbers.push_back(input != nullptr ? std::optional(number_of(input)) : std::nullopt);
    }
    for (Step& step : steps_of(node)) {
      for (std::optional<std::size_t>& operand : step.operands) {
        if (operand) operand = numbers[*operand];
      }
      numbers.emplace_back(first_step + fused.steps.size());
      fused.steps.push_back(std::move(step));
    }
    return first_step + fused.steps.size() - 1;
  }

  std::unordered_map<const Edge*, std::size_t> joined_;
};

}  // namespace

void fuse_elementwise(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (!can_be_a_step(node) || node.inputs.size() > FusedElementwise::most_inputs) return;
    const Chain chain(node);
    if (chain.is_worthwhile() &&
        target.supports({Op(chain.fused), node.name, chain.inputs, node.outputs})) {
      rewriter.replace(chain.fused, chain.inputs);
    }
  });
  rewrite_bodies(graph, [&](Graph& body) { fuse_elementwise(body, target); });
}

}  // namespace troupe::ir
