// The gradient of a Loop is another Loop, which takes the iterations in reverse. The first is
// extended to stack what the second needs, or to put it on tapes where its shape may change.

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/gradients/backward.hpp"
#include "graph/gradients/joint.hpp"
#include "graph/gradients/steadiness.hpp"
#include "graph/ir/body.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "messaging/tensor/sparse.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

constexpr Loop::Direction backwards{.reversed = true};

Loop::Direction opposite(const Loop::Direction& direction) {
  return {direction.axis, !direction.reversed};
}

/// Whether the sum of its results over the iterations is its result for their stacked inputs.
bool adds_up_rows(const Node& node) {
  if (node.op.is<ops::Gemm>()) {
    const auto& gemm = node.op.as<ops::Gemm>();
    return gemm.trans_a && !gemm.trans_b && node.inputs.size() == 2;
  }
  return node.op.is<ops::SumTo, ops::EmbeddingGradient>();
}

class LoopGradient {
 public:
  explicit LoopGradient(Backward& node)
      : node_(node),
        pen_(node.pass.pen),
        loop_(node.op<Loop>()),
        joint_(*node.node.op.bodies().front(), &node.pass) {}

  void run() {
    joint_.pass.is_in_loop = true;
    find_what_varies();
    seed_outputs();
    joint_.pass.run();
    collect_results();
    extend_forward();
    deliver(add_backward());
  }

 private:
  /// A value that goes from one backward iteration to the next.
  struct Carry {
    /// What it ends as the gradient of.
    Term target;
    Term first;
    /// In the joint graph.
    Edge* seed;
    Edge* next = nullptr;
  };
  struct Scan {
    Term data;
    Loop::Direction direction;
    const Edge* slice;
  };
  struct Step {
    Edge* edge;
    Loop::Direction direction;
  };
  /// A term of a weight's gradient that is computed once, from stacks, after the backward loop. One
  /// large product is much faster than a small one and a sum in each iteration.
  struct Deferred {
    Term target;
    Op op;
    std::vector<std::size_t> steps;
  };

  /// The body has the index where the node has the limit and the condition.
  Edge* inside(std::size_t input) const { return joint_.input(input - 1); }
  Edge* state(std::size_t index) const { return joint_.input(1 + index); }

  void find_what_varies() {
    for (std::size_t input = Loop::first_carried_input; input < node_.input_count(); ++input) {
      if (node_.wants(input)) joint_.pass.want(inside(input));
    }
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      joint_.pass.spread();
      for (std::size_t index = 0; index < loop_.carried; ++index) {
        if (!joint_.pass.varies(joint_.output(index)) || joint_.pass.varies(state(index))) continue;
        joint_.pass.want(state(index));
        has_grown = true;
      }
    }
  }

  /// For each edge of the body, whether an output that has a gradient may depend on it.
  std::vector<bool> find_what_matters() const {
    std::vector<bool> matters(joint_.graph.edges.size());
    const auto note = [&](const Edge* edge) {
      const bool is_news = joint_.pass.varies(edge) && !matters[edge->id];
      if (is_news) matters[edge->id] = true;
      return is_news;
    };
    for (std::size_t index = 0; index < loop_.output_count(); ++index) {
      if (node_.stored_gradient(index)) note(joint_.output(index));
    }
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for (const Node& node : std::views::reverse(joint_.graph.nodes)) {
        const auto does_matter = [&](const Edge* edge) -> bool { return matters[edge->id]; };
        if (std::ranges::any_of(node.outputs, does_matter))
          std::ranges::for_each(node.inputs, note);
      }
      for (std::size_t index = 0; index < loop_.carried; ++index) {
        has_grown |= matters[state(index)->id] && note(joint_.output(index));
      }
    }
    return matters;
  }

  void seed_outputs() {
    const std::vector<bool> matters = find_what_matters();
    for (std::size_t index = 0; index < loop_.carried; ++index) {
      const Edge* const before = state(index);
      const bool is_needed = node_.stored_gradient(index) || matters[before->id];
      if (!is_needed || !joint_.pass.varies(before) || !is_floating(before->type.dtype) ||
          before->type.kind == Value::Kind::sequence) {
        continue;
      }
      carried_states_.push_back(index);
      carries_.push_back({node_.input(Loop::first_carried_input + index), node_.gradient(index),
                          joint_.seed(index)});
    }
    for (std::size_t index = loop_.carried; index < loop_.output_count(); ++index) {
      if (!node_.stored_gradient(index) || !joint_.pass.varies(joint_.output(index))) continue;
      step_gradients_.push_back(
          {node_.gradient(index), loop_.stacked[index - loop_.carried], joint_.seed(index)});
    }
  }

  void find_what_is_steady() {
    std::vector<Steady> inputs =
        steadiness_inside(node_.node, std::vector(node_.input_count(), Steady::value));
    inputs.resize(inputs.size() + carried_states_.size(),
                  loop_.keeps_shapes ? Steady::shape : Steady::nothing);
    steady_ = steadiness(joint_.graph, inputs);
  }

  bool can_stack(const Edge* edge) const {
    return is_stackable(edge->type) && steady_[edge->id] >= Steady::shape;
  }

  void collect_results() {
    Differentiation& pass = joint_.pass;
    for (std::size_t carry = 0; carry < carried_states_.size(); ++carry) {
      Edge* const before = state(carried_states_[carry]);
      const Term gradient = pass.gradient_of(before);
      carries_[carry].next = (gradient ? gradient.dense() : pass.pen(before).zeros()).edge();
    }
    for (std::size_t input = loop_.first_scanned_input(); loop_.is_scanned(input); ++input) {
      const Loop::Direction direction = loop_.scanned[input - loop_.first_scanned_input()];
      if (const Term gradient = pass.gradient_of(inside(input))) {
        sliced_.push_back(node_.input(input));
        steps_.push_back({gradient.dense().edge(), opposite(direction)});
      }
    }
    find_what_is_steady();
    for (std::size_t input = loop_.first_captured_input(); input < node_.input_count(); ++input) {
      joint_.provide(inside(input));
      add_up(node_.input(input), pass.terms_of(inside(input)));
    }
    for (const ConstantPtr& constant : node_.pass.constants_in(node_.node.op)) {
      add_up(pen_(pen_.graph.add_constant(constant)), pass.terms_of(constant.get()));
    }

    Edges results;
    for (const Carry& carry : carries_) results.push_back(carry.next);
    for (const Step& step : steps_) results.push_back(step.edge);
    joint_.cut(results);
    find_what_is_steady();
  }

  /// For a value that every iteration reads.
  void add_up(Term target, Terms terms) {
    std::erase_if(terms, [&](Term term) { return defer(target, term.edge()->producer); });
    const Term sum = sum_of(terms);
    if (!sum) return;
    const Type& type = target.type();
    Edge* const total =
        joint_.graph.add_input({"total", {type.dtype, type.shape, sum.type().kind}});
    joint_.provide(total);
    carries_.push_back({target, target.zeros(storage_of(sum.type().kind)), total,
                        (joint_.pass.pen(total) + sum).edge()});
  }

  bool defer(Term target, const Node* node) {
    if (node == nullptr || !adds_up_rows(*node) || !target.has_fixed_shape() ||
        target.dims().element_count() == 0) {
      return false;
    }
    const auto data =
        std::span(node->inputs).first(std::min(node->inputs.size(), node->op.def().first_setting));
    if (!std::ranges::all_of(data, [&](const Edge* edge) { return can_stack(edge); })) return false;
    Deferred& deferred = deferred_.emplace_back(Deferred{target, node->op, {}});
    for (Edge* const edge : data) {
      const auto [known, is_new] = deferred_steps_.emplace(edge, steps_.size());
      if (is_new) steps_.push_back({edge, {}});
      deferred.steps.push_back(known->second);
    }
    return true;
  }

  /// The data that a residual is a slice of, if the backward loop can slice that again.
  std::optional<Scan> scan_for(const Edge* residual) const {
    for (std::size_t input = loop_.first_scanned_input(); loop_.is_scanned(input); ++input) {
      const Term data = node_.input(input);
      const bool is_plain =
          !loop_.slices_keep_a_dimension || (data.type().shape && data.rank() > 1);
      if (inside(input) != residual || !is_plain) continue;
      return Scan{data, opposite(loop_.scanned[input - loop_.first_scanned_input()]), residual};
    }
    return std::nullopt;
  }

  void extend_forward() {
    // The stack of the index also tells the backward loop how many iterations there were.
    Edges stacked{joint_.input(0)};
    // NOLINTNEXTLINE(misc-const-correctness): it goes into a list of mutable edges.
    for (Edge* const residual : joint_.residuals) {
      if (const std::optional<Scan> scan = scan_for(residual)) {
        scans_.push_back(*scan);
      } else if (residual != joint_.input(0)) {
        Edges& kept = can_stack(residual) ? stacked : taped_;
        kept.push_back(residual);
      }
    }
    Loop fuller = loop_;
    fuller.carried += taped_.size();
    fuller.stacked.resize(loop_.stacked.size() + stacked.size());

    Node& node = node_.node;
    const ControlNode extended = write_forward(fuller, stacked);
    Edges outputs = node.outputs;
    outputs.insert(outputs.begin() + static_cast<int>(loop_.carried), taped_.size(), nullptr);
    outputs.resize(fuller.output_count());
    node_.pass.extend(node, extended.op, extended.inputs, std::move(outputs));

    const auto stacks = std::span(node.outputs).last(stacked.size());
    for (std::size_t index = 0; index < stacks.size(); ++index) {
      scans_.push_back({pen_(stacks[index]), backwards, stacked[index]});
    }
    for (auto [gradient, direction, seed] : step_gradients_) {
      if (direction.pads) {
        gradient = emit(ops::Slice{}, {gradient, gradient.integers({0}), pen_(stacks[0]).shape(),
                                       gradient.integers({direction.axis})});
      }
      scans_.push_back({gradient, opposite(direction), seed});
    }
  }

  ControlNode write_forward(const Loop& fuller, const Edges& stacked) const {
    Graph& graph = pen_.graph;
    Pen ahead{graph, pen_.name, graph.place_of(node_.node)};
    Edges own;
    for (std::size_t input = 0; input <= loop_.first_captured_input(); ++input) {
      while (input == loop_.first_scanned_input() && own.size() < fuller.first_scanned_input()) {
        own.push_back(new_tape(ahead).edge());
      }
      if (input < loop_.first_captured_input()) own.push_back(node_.input(input).edge());
    }
    Body body(graph, fuller, own);
    Copier copier(body);
    const Edges& parameters = body.parameters();
    copier.bind(joint_.input(0), parameters[0]);
    for (std::size_t input = Loop::first_carried_input; input < node_.input_count(); ++input) {
      const std::size_t place = input - 1 + (loop_.is_scanned(input) ? taped_.size() : 0);
      copier.bind(inside(input), input < loop_.first_captured_input()
                                     ? parameters[place]
                                     : body.capture(node_.input(input).edge()));
    }
    copier.copy(joint_.forward);

    Pen pen{body.graph(), pen_.name};
    const auto add_outputs = [&](std::size_t first, std::size_t last) {
      for (; first < last; ++first) body.add_output(copier[joint_.output(first)]);
    };
    add_outputs(0, loop_.carried);
    for (std::size_t tape = 0; tape < taped_.size(); ++tape) {
      body.add_output(
          recorded(pen(parameters[1 + loop_.carried + tape]), pen(copier[taped_[tape]])).edge());
    }
    add_outputs(loop_.carried, loop_.output_count());
    body.add_outputs(copier[stacked]);
    add_outputs(loop_.output_count(), joint_.graph.outputs.size());
    return std::move(body).to_loop(fuller, own);
  }

  Edges add_backward() {
    Loop loop{
        .carried = carries_.size(), .keeps_shapes = loop_.keeps_shapes, .window = loop_.window};
    Edges own{nullptr, nullptr};
    for (const Carry& carry : carries_) own.push_back(carry.first.edge());
    for (const Scan& scan : scans_) {
      own.push_back(scan.data.edge());
      loop.scanned.push_back(scan.direction);
    }
    for (const Step& step : steps_) loop.stacked.push_back(step.direction);
    if (loop.output_count() == 0) return {};

    Body body(pen_.graph, loop, own);
    Copier copier(body);
    auto parameter = body.parameters().begin();
    for (const Carry& carry : carries_) copier.bind(carry.seed, *++parameter);
    for (const Scan& scan : scans_) copier.bind(scan.slice, *++parameter);
    for (std::size_t input = loop_.first_captured_input(); input < node_.input_count(); ++input) {
      copier.bind(inside(input), body.capture(node_.input(input).edge()));
    }
    Pen pen{body.graph(), pen_.name};
    for (std::size_t index = 0; index < taped_.size(); ++index) {
      const Term tape = pen(body.capture(node_.node.outputs[loop_.carried + index]));
      copier.bind(taped_[index],
                  recalled(tape, pen(copier[joint_.input(0)]), taped_[index]->type).edge());
    }
    copier.copy(joint_.backward);
    for (const Carry& carry : carries_) body.add_output(copier[carry.next]);
    for (const Step& step : steps_) body.add_output(copier[step.edge]);
    return std::move(body).to_loop(loop, own).add_to(pen_);
  }

  void deliver(const Edges& results) {
    const auto give = [&](Term target, Term gradient) { node_.pass.add(target.edge(), gradient); };
    const auto stack = [&](std::size_t step) { return pen_(results[carries_.size() + step]); };
    for (std::size_t index = 0; index < carries_.size(); ++index) {
      give(carries_[index].target, pen_(results[index]));
    }
    // With no iterations, a stack may know nothing of its shape.
    for (std::size_t index = 0; index < sliced_.size(); ++index) {
      give(sliced_[index], stack(index).reshaped_like(sliced_[index]));
    }
    for (const auto& [target, op, steps] : deferred_) {
      Terms operands;
      for (const std::size_t step : steps) {
        operands.push_back(op.is<ops::Gemm>()
                               ? stack(step).reshaped({-1, target.dims()[operands.size()]})
                               : stack(step));
      }
      if (!op.is<ops::Gemm>()) operands.push_back(target.shape());
      give(target, emit(op, operands, 1).front());
    }
  }

  Backward& node_;
  Pen& pen_;
  const Loop loop_;
  Joint joint_;
  std::vector<Steady> steady_;

  /// The first carries are the gradients of these states, and the rest are totals.
  std::vector<std::size_t> carried_states_;
  std::vector<Carry> carries_;
  std::vector<Scan> step_gradients_;
  std::vector<Scan> scans_;
  Edges taped_;
  /// The first steps are the gradients of slices of these, and the rest are for deferred terms.
  Terms sliced_;
  std::vector<Step> steps_;
  std::vector<Deferred> deferred_;
  std::map<const Edge*, std::size_t> deferred_steps_;
};

}  // namespace

Terms loop_gradient(Backward& node) {
  LoopGradient(node).run();
  return {};
}

}  // namespace troupe::ir
