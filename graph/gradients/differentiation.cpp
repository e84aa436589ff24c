#include "graph/gradients/differentiation.hpp"

#include <algorithm>
#include <ranges>

#include "graph/gradients/backward.hpp"
#include "graph/ir/describe.hpp"
#include "graph/ir/internal_ops.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

/// Whether broadcasting could stretch input `index` of an elementwise node.
bool may_be_stretched(const Node& node, std::size_t index) {
  const std::optional<Shape>& own = node.inputs[index]->type.shape;
  return std::ranges::any_of(node.inputs, [&](const Edge* other) {
    if (other == nullptr || other == node.inputs[index] || other->type.shape == Shape()) {
      return false;
    }
    const std::optional<Shape>& theirs = other->type.shape;
    if (!own || !theirs || theirs->rank() > own->rank()) return true;
    const Shape facing = own->slice(own->rank() - theirs->rank());
    return !std::ranges::equal(facing, *theirs, [](std::int64_t ours, std::int64_t dim) {
      return dim == 1 || (ours != 1 && ours != dynamic);
    });
  });
}

/// Whether a value of this type can have a gradient, or hold values that can.
bool is_differentiable(const Type& type) {
  return is_floating(type.dtype) || type.kind == Value::Kind::tape || is_unknown(type);
}

[[noreturn]] void refuse_gradient(const Op& op) {
  if (op.is<ops::Unsupported>()) {
    fail(ErrorCode::unsupported, "{} cannot be run, so it has no gradient",
         op.as<ops::Unsupported>().op);
  }
  fail(ErrorCode::unsupported,
       "{} has no gradient; put StopGradient before it or after it if none is to pass",
       op.def().name);
}

/// Gives `node` the operator, inputs and outputs of `other`, and `other` those that it had.
void exchange_parts(Node& node, Node& other) noexcept {
  for (Edge* const input : present(node.inputs)) --input->uses;
  for (Edge* const output : node.outputs) output->producer = nullptr;
  std::swap(node.op, other.op);
  node.inputs.swap(other.inputs);
  node.outputs.swap(other.outputs);
  for (Edge* const input : present(node.inputs)) ++input->uses;
  for (Edge* const output : node.outputs) output->producer = &node;
}

}  // namespace

Term sum_of(const Terms& terms) {
  Term sum;
  for (const Term term : terms) sum = sum ? sum + term : term;
  return sum;
}

Differentiation::Differentiation(Graph& graph, const Differentiation* outer, const Node* boundary)
    : pen{graph, "gradient"}, first_new_edge_(graph.edges.size()) {
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (&node == boundary) break;
    nodes_.push_back(&node);
  }
  std::ranges::reverse(nodes_);
  if (outer == nullptr) return;
  is_in_loop = outer->is_in_loop;
  if (&outer->pen.graph != &graph) constants_ = outer->constants_;
}

Differentiation::~Differentiation() {
  if (is_settled_) return;
  for (auto& [node, before] : std::views::reverse(extended_)) exchange_parts(*node, before);
  drop_unused_nodes();
}

void Differentiation::want(const Edge* edge) {
  if (edge->constant) constants_.insert(edge->constant.get());
  varied_.insert(edge);
}

bool Differentiation::varies(const Edge* edge) const {
  return edge != nullptr && (varied_.contains(edge) || constants_.contains(edge->constant.get()));
}

std::vector<ConstantPtr> Differentiation::constants_in(const Op& op) const {
  std::vector<ConstantPtr> found;
  if (constants_.empty()) return found;
  std::unordered_set<const Constant*> seen;
  for (const auto& body : op.bodies()) {
    for_each_constant(*body, [&](const Edge& edge) {
      if (constants_.contains(edge.constant.get()) && seen.insert(edge.constant.get()).second) {
        found.push_back(edge.constant);
      }
    });
  }
  return found;
}

bool Differentiation::passes_on(const Node& node) const {
  return !node.op.def().is_flat &&
         (std::ranges::any_of(node.inputs, [&](const Edge* input) { return varies(input); }) ||
          !constants_in(node.op).empty());
}

void Differentiation::spread() {
  for (const Node* const node : nodes_) {
    if (!passes_on(*node)) continue;
    for (const Edge* const output : node->outputs) {
      if (is_differentiable(output->type)) varied_.insert(output);
    }
  }
}

void Differentiation::add(const Edge* edge, Term term) {
  if (term && varies(edge)) terms_[identity_of(edge)].push_back(term.as(edge->type.dtype));
}

Terms Differentiation::terms_of(const void* identity) const {
  const auto found = terms_.find(identity);
  return found != terms_.end() ? found->second : Terms();
}

Term Differentiation::gradient_of(const void* identity) {
  const auto found = terms_.find(identity);
  if (found == terms_.end()) return {};
  found->second = {sum_of(found->second)};
  return found->second.front();
}

void Differentiation::run() {
  spread();
  for (Node* const node : std::views::reverse(nodes_)) {
    const auto has_gradient = [&](const Edge* output) { return terms_.contains(output); };
    // One that is wanted itself may have nothing that is wanted before it.
    if (std::ranges::none_of(node->outputs, has_gradient) || !passes_on(*node)) continue;
    try {
      pass_back(*node);
    } catch (const Error& error) {
      throw NodeLabel(pen.graph, *node).explain(error);
    }
  }
  pen.name = "gradient";
}

void Differentiation::pass_back(Node& node) {
  const GradientRule rule = node.op.def().gradient;
  if (!rule) refuse_gradient(node.op);
  pen.name = node.name + " gradient";
  Backward backward(*this, node);
  const Terms gradients = rule(backward);
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    Term gradient = gradients[index];
    if (!gradient || !backward.wants(index)) continue;
    if (node.op.traits().elementwise && may_be_stretched(node, index)) {
      gradient = gradient.summed_like(backward.input(index));
    }
    add(backward.input(index).edge(), gradient);
  }
}

void Differentiation::extend(Node& node, Op op, Edges inputs, Edges outputs) {
  Node fuller{std::move(op).with_options_of(node.op), node.name, std::move(inputs)};
  while (!fuller.inputs.empty() && fuller.inputs.back() == nullptr) fuller.inputs.pop_back();
  const std::vector<Type> types = pen.graph.infer(fuller, outputs.size()).outputs();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index] == nullptr) outputs[index] = pen.graph.add_edge({}, types[index]);
  }
  fuller.outputs = std::move(outputs);
  exchange_parts(node, extended_.emplace_back(&node, std::move(fuller)).second);
}

void Differentiation::keep(const Edges& results) {
  is_settled_ = true;
  for (Edge* const result : results) ++result->uses;
  drop_unused_nodes();
  for (Edge* const result : results) --result->uses;
}

void Differentiation::drop_unused_nodes() noexcept {
  const auto is_new_and_unused = [&](const Edge* edge) {
    return edge->id >= first_new_edge_ && edge->uses == 0;
  };
  std::list<Node>& nodes = pen.graph.nodes;
  for (auto node = nodes.end(); node != nodes.begin();) {
    --node;
    if (node->outputs.empty() || !std::ranges::all_of(node->outputs, is_new_and_unused)) continue;
    node = pen.graph.erase(node);
  }
}

}  // namespace troupe::ir
