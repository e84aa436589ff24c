// The gradient of an If is another If on the same condition. The first is extended to give what the
// second needs: each branch gives its own residuals, and stand-ins for those of the other.

#include <algorithm>
#include <array>

#include "graph/gradients/backward.hpp"
#include "graph/gradients/joint.hpp"
#include "graph/ir/body.hpp"
#include "graph/ir/copier.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

Term stand_in_for(const Type& type, Pen& pen) {
  if (!is_stackable(type)) return new_tape(pen);
  const Term zero = pen.constant(Tensor::zeros(type.dtype, {}));
  Integers dims;
  for (const std::int64_t dim : type.shape.value_or(Shape())) {
    dims.push_back(std::max<std::int64_t>(dim, 0));
  }
  return zero.expanded(zero.integers(dims));
}

class BranchGradient {
 public:
  explicit BranchGradient(Backward& node)
      : node_(node), pen_(node.pass.pen), sides_{Side(node, 0), Side(node, 1)} {}

  void run() {
    for (std::size_t input = 1; input < node_.input_count(); ++input) {
      if (node_.wants(input)) note_target(node_.input(input));
    }
    for (const ConstantPtr& constant : node_.pass.constants_in(node_.node.op)) {
      note_target(pen_(pen_.graph.add_constant(constant)));
    }
    for (Side& side : sides_) differentiate(side);
    std::erase_if(targets_, [](const Target& each) { return !each.terms[0] && !each.terms[1]; });
    if (targets_.empty()) return;
    for (Target& target : targets_) settle_storage(target);
    for (Side& side : sides_) cut(side);

    Edge* const condition = node_.input().edge();
    const ControlNode forward = Body::to_if(condition, write_forward(0), write_forward(1));
    Edges outputs = node_.node.outputs;
    outputs.resize(forward.output_count);
    node_.pass.extend(node_.node, forward.op, forward.inputs, std::move(outputs));

    const Edges results = Body::to_if(condition, write_backward(0), write_backward(1)).add_to(pen_);
    for (std::size_t index = 0; index < results.size(); ++index) {
      node_.pass.add(targets_[index].value.edge(), pen_(results[index]));
    }
  }

 private:
  struct Side {
    Side(const Backward& node, std::size_t branch)
        : number(branch), joint(*node.node.op.bodies()[branch], &node.pass) {
      const std::size_t first = first_captured_input(node.node.op, branch);
      for (std::size_t index = 0; index < joint.graph.inputs.size(); ++index) {
        captured.emplace_back(joint.input(index), node.input(first + index).edge());
      }
    }

    std::size_t number;
    Joint joint;
    /// Inputs of the joint graph, each with its value outside.
    std::vector<std::pair<Edge*, Edge*>> captured;
    std::vector<std::pair<Edge*, Edge*>> seeds;
  };
  struct Target {
    Term value;
    /// Its gradient in each joint graph.
    std::array<Term, 2> terms{};
    Storage storage = Storage::dense;
  };

  void note_target(Term value) {
    if (places_.emplace(identity_of(value.edge()), targets_.size()).second) {
      targets_.push_back({value});
    }
  }

  void differentiate(Side& side) {
    Joint& joint = side.joint;
    for (const auto& [inner, outer] : side.captured) {
      joint.provide(inner);
      if (node_.pass.varies(outer)) joint.pass.want(inner);
    }
    joint.pass.spread();
    for (std::size_t index = 0; index < node_.output_count(); ++index) {
      if (!node_.stored_gradient(index) || !joint.pass.varies(joint.output(index))) continue;
      side.seeds.emplace_back(joint.seed(index), node_.gradient(index).edge());
    }
    joint.pass.run();
    for (Target& target : targets_) {
      const ConstantPtr& constant = target.value.edge()->constant;
      if (constant) target.terms[side.number] = joint.pass.gradient_of(constant.get());
    }
    for (const auto& [inner, outer] : side.captured) {
      const Term term = joint.pass.gradient_of(inner);
      if (!term) continue;
      Term& total = targets_[places_.at(identity_of(outer))].terms[side.number];
      total = total ? total + term : term;
    }
  }

  /// Both branches must give the same kind of value.
  static void settle_storage(Target& target) {
    const auto is_rows = [](Term term) {
      return !term || term.type().kind == Value::Kind::row_sparse;
    };
    if (std::ranges::all_of(target.terms, is_rows)) {
      target.storage = Storage::row_sparse;
      return;
    }
    for (Term& term : target.terms) term = term.dense();
  }

  void cut(Side& side) const {
    Edges results;
    for (const Target& target : targets_) {
      if (const Term term = target.terms[side.number]) results.push_back(term.edge());
    }
    side.joint.cut(results);
  }

  Body write_forward(std::size_t branch) const {
    const Side& side = sides_[branch];
    Body body(pen_.graph);
    Copier copier(body);
    for (const auto& [inner, outer] : side.captured) copier.bind(inner, body.capture(outer));
    copier.copy(side.joint.forward);
    body.add_outputs(copier[results_of(side.joint.graph)]);

    Pen pen{body.graph(), pen_.name};
    for (const Side& owner : sides_) {
      for (const Edge* const residual : owner.joint.residuals) {
        const bool is_ours = &owner == &side;
        Term value = is_ours ? pen(copier[residual]) : stand_in_for(residual->type, pen);
        if (is_ours && !is_stackable(residual->type)) value = recorded(new_tape(pen), value);
        body.add_output(value.edge());
      }
    }
    return body;
  }

  Body write_backward(std::size_t branch) const {
    const Side& side = sides_[branch];
    Body body(pen_.graph);
    Copier copier(body);
    Pen pen{body.graph(), pen_.name};
    for (const auto* const list : {&side.captured, &side.seeds}) {
      for (const auto& [inner, outer] : *list) copier.bind(inner, body.capture(outer));
    }
    std::size_t output = node_.output_count() + branch * sides_[0].joint.residuals.size();
    for (const Edge* const residual : side.joint.residuals) {
      Term value = pen(body.capture(node_.node.outputs[output++]));
      if (!is_stackable(residual->type)) {
        value = recalled(value, pen.constant(Tensor::scalar(std::int64_t{0})), residual->type);
      }
      copier.bind(residual, value.edge());
    }
    copier.copy(side.joint.backward);
    for (const Target& target : targets_) {
      const Term term = target.terms[branch];
      body.add_output(term ? copier[term.edge()]
                           : body.capture(target.value.zeros(target.storage).edge()));
    }
    return body;
  }

  Backward& node_;
  Pen& pen_;
  std::array<Side, 2> sides_;
  std::vector<Target> targets_;
  std::unordered_map<const void*, std::size_t> places_;
};

}  // namespace

Terms branch_gradient(Backward& node) {
  BranchGradient(node).run();
  return {};
}

}  // namespace troupe::ir
