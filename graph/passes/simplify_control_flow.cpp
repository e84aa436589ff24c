#include "graph/passes/simplify_control_flow.hpp"

#include <algorithm>

#include "graph/ir/body.hpp"
#include "messaging/tensor/convert.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;
using Fold = FunctionRef<void(Graph&)>;

std::optional<bool> constant_truth(const Edge* condition) {
  if (condition == nullptr || !condition->constant) return std::nullopt;
  if (condition->constant->shape().element_count() != 1) return std::nullopt;
  return to_doubles(condition->constant->load()).front() != 0;
}

const Edge* before_identities(const Edge* edge) {
  while (edge->producer != nullptr && edge->producer->op.traits().passes_through) {
    edge = edge->producer->inputs[0];
  }
  return edge;
}

/// Fills the null places of `outputs` whose originals are read, from `kept`, in order.
Edges spread(Edges outputs, const Node& original, const Edges& kept) {
  auto next = kept.begin();
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index] == nullptr && original.outputs[index]->uses > 0) outputs[index] = *next++;
  }
  return outputs;
}

/// A branch with the constants and types of its node's inputs, and only the outputs that are read.
Body folded_branch(const Node& node, std::size_t branch, const Graph& outer, Fold fold) {
  const Graph& written = *node.op.bodies()[branch];
  Body body(outer);
  const auto captured =
      std::span(node.inputs).subspan(first_captured_input(node.op, branch), written.inputs.size());
  const Edges results = Copier(body).splice(written, body.capture(captured));
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (node.outputs[index]->uses > 0) body.add_output(results[index]);
  }
  fold(body.graph());
  return body;
}

void simplify_if(const Node& node, Rewriter& rewriter, Fold fold) {
  const auto branch = [&](std::size_t index) {
    return folded_branch(node, index, rewriter.graph(), fold);
  };
  Edges kept;
  if (const std::optional<bool> verdict = constant_truth(node.inputs[0])) {
    Edges captured;
    const std::shared_ptr<Graph> chosen = branch(*verdict ? 0 : 1).close(captured);
    kept = Copier(rewriter.pen(node.name + '/')).splice(*chosen, captured);
  } else {
    kept = Body::to_if(node.inputs[0], branch(0), branch(1)).add_to(rewriter.pen());
  }
  rewriter.supersede(spread(Edges(node.outputs.size()), node, kept));
}

/// Rebuilds a Loop twice: without what it does not need, and after folding, without what it need
/// not repeat.
class LoopSimplifier {
 public:
  LoopSimplifier(const Node& node, Rewriter& rewriter, Hoisting hoisting)
      : node_(node),
        rewriter_(rewriter),
        hoisting_(hoisting),
        written_(node.op.as<Loop>()),
        written_body_(*node.op.bodies()[0]),
        loop_(written_) {}

  void run(Fold fold) {
    const ControlNode trimmed = trim();
    Graph body = trimmed.op.bodies()[0]->copy();
    fold(body);
    const Edges results = hoist_from(body, trimmed.inputs).add_to(rewriter_.pen());

    Edges outputs(node_.outputs.size());
    auto next = results.begin();
    for (std::size_t index = 0; index < written_.carried; ++index) {
      outputs[index] = is_unchanged(index) ? first_value(index) : *next++;
    }
    rewriter_.supersede(spread(std::move(outputs), node_, {next, results.end()}));
  }

 private:
  Edge* first_value(std::size_t carried) const {
    return node_.inputs[Loop::first_carried_input + carried];
  }

  bool is_unchanged(std::size_t carried) const {
    return before_identities(written_body_.outputs[carried].edge) ==
           written_body_.inputs[1 + carried].edge;
  }

  /// Whether an input of the node is a carried or scanned one, and stays so.
  bool varies(std::size_t input) const {
    return input < written_.first_scanned_input() ? !is_unchanged(input - Loop::first_carried_input)
                                                  : input < written_.first_captured_input();
  }

  ControlNode trim() {
    own_inputs_ = {node_.input(Loop::limit_input), node_.input(Loop::condition_input)};
    for (std::size_t input = Loop::first_carried_input; input < node_.inputs.size(); ++input) {
      if (varies(input)) own_inputs_.push_back(node_.inputs[input]);
    }
    loop_.carried = own_inputs_.size() - Loop::first_carried_input - loop_.scanned.size();

    Body body(rewriter_.graph(), loop_, own_inputs_);
    auto parameter = body.parameters().begin();
    Edges arguments{*parameter++};
    for (std::size_t input = Loop::first_carried_input; input < node_.inputs.size(); ++input) {
      arguments.push_back(varies(input) ? *parameter++ : body.capture(node_.inputs[input]));
    }
    const Edges results = Copier(body).splice(written_body_, arguments);

    for (std::size_t index = 0; index < written_.carried; ++index) {
      if (!is_unchanged(index)) body.add_output(results[index]);
    }
    loop_.stacked.clear();
    for (std::size_t index = written_.carried; index < written_.output_count(); ++index) {
      if (node_.outputs[index]->uses == 0) continue;
      loop_.stacked.push_back(written_.stacked[index - written_.carried]);
      body.add_output(results[index]);
    }
    if (loop_.body_decides) body.add_output(results.back());
    return std::move(body).to_loop(loop_, own_inputs_);
  }

  /// A loop that would not have run at all might never end.
  bool may_run_early(const Node& node) const {
    return hoisting_ == Hoisting::on && !node.op.is_effectful() && !node.op.traits().opaque &&
           node.op.bodies().empty();
  }

  /// `inputs` are those of the node that has `folded` for its body.
  ControlNode hoist_from(const Graph& folded, const Edges& inputs) {
    Body body(rewriter_.graph(), loop_, own_inputs_);
    Copier outside(rewriter_.pen(node_.name + '/'));
    Copier inside(body, &outside);
    const std::size_t first_capture = body.parameters().size();
    for (std::size_t index = 0; index < first_capture; ++index)
      inside.bind(folded.inputs[index].edge, body.parameters()[index]);
    for (std::size_t index = first_capture; index < folded.inputs.size(); ++index)
      outside.bind(folded.inputs[index].edge, inputs[1 + index]);
    const auto is_invariant = [&](const Edge* edge) {
      return edge == nullptr || !inside.is_bound(edge);
    };
    for (const Node& node : folded.nodes) {
      const bool hoists = may_run_early(node) && std::ranges::all_of(node.inputs, is_invariant);
      (hoists ? outside : inside).copy(node);
    }

    drop_true_conditions(folded);
    const std::size_t kept = loop_.output_count() + static_cast<std::size_t>(loop_.body_decides);
    for (const Terminal& output : std::span(folded.outputs).first(kept))
      body.add_output(inside[output.edge]);
    return std::move(body).to_loop(loop_, own_inputs_);
  }

  /// Then the number of iterations is known when the loop starts, and none waits for a condition.
  void drop_true_conditions(const Graph& folded) {
    Edge*& first = own_inputs_[Loop::condition_input];
    if (constant_truth(first) == true) first = nullptr;
    if (loop_.body_decides && constant_truth(folded.outputs.back().edge) == true) {
      loop_.body_decides = false;
    }
  }

  const Node& node_;
  Rewriter& rewriter_;
  const Hoisting hoisting_;
  const Loop& written_;
  const Graph& written_body_;
  /// The node as it is being rebuilt, and its inputs other than the captured ones.
  Loop loop_;
  Edges own_inputs_;
};

}  // namespace

void simplify_control_flow(const Node& node, Rewriter& rewriter, Hoisting hoisting, Fold fold) {
  if (node.op.is<Loop>()) {
    LoopSimplifier(node, rewriter, hoisting).run(fold);
  } else {
    simplify_if(node, rewriter, fold);
  }
}

}  // namespace troupe::ir
