// A recurrent layer's gradient is that of its definition: a loop of ordinary operators.

#include "graph/ops/layers/recurrent.hpp"

#include <cmath>

#include "graph/gradients/backward.hpp"
#include "graph/ir/body.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

using Input = RecurrentInput;

Term activated(const RecurrentActivation& activation, Term x) {
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    using enum RecurrentActivation::Kind;
    case affine: return alpha * x + beta;
    case elu: return emit(ops::Elu{alpha}, {x});
    case hard_sigmoid: return emit(ops::HardSigmoid{alpha, beta}, {x});
    case leaky_relu: return emit(ops::LeakyRelu{alpha}, {x});
    case relu: return emit(ops::Relu{}, {x});
    case scaled_tanh: return alpha * emit(ops::Tanh{}, {beta * x});
    case sigmoid: return emit(ops::Sigmoid{}, {x});
    case softplus: return emit(ops::Softplus{}, {x});
    case softsign: return emit(ops::Softsign{}, {x});
    case thresholded_relu: return emit(ops::ThresholdedRelu{alpha}, {x});
    case tanh: break;
  }
  return emit(ops::Tanh{}, {x});
}

Terms equal_parts(Term whole, std::int64_t axis, std::int64_t count) {
  return emit(ops::Split{axis, count}, {whole}, count);
}

/// One direction of a layer.
class Unrolling {
 public:
  Unrolling(const Backward& node, const ops::Recurrence& op, std::int64_t gates,
            std::int64_t direction)
      : node_(node), op_(op), gates_(gates), direction_(direction) {
    const std::vector<RecurrentActivation> all = activations_of(op, gates);
    activations_.assign(all.begin() + direction * std::ssize(all) / direction_count(op), all.end());
  }

  /// The hidden state of each step, as [steps, batch, hidden], and then the last states.
  Terms run() {
    Term x = node_.input(Input::x);
    if (op_.layout) x = x.transposed({1, 0, 2});
    const Term r = own(Input::r);
    const Term zero_biases =
        concat(0, Terms(2, emit(ops::ReduceSum{.keepdims = false}, {r.zeros(), r.integers({1})})));
    const Terms biases = equal_parts(node_.input(Input::b) ? own(Input::b) : zero_biases, 0, 2);
    const Term fed = matmul(x, own(Input::w).transposed({})) + biases[0];

    const Term state_shape = x.list({x.shape(1, 2), r.shape(1)});
    Terms own_inputs{{}, {}};
    for (const std::size_t input : {Input::initial_h, Input::initial_c}) {
      if (input == Input::initial_c && gates_ != 4) continue;
      own_inputs.push_back(node_.input(input) ? own(input, op_.layout ? 1 : 0)
                                              : x.number(0).expanded(state_shape));
    }
    const bool reverses = direction_ == 1 || op_.direction == ops::Recurrence::Direction::reverse;
    ops::Loop loop{.carried = own_inputs.size() - 2,
                   .scanned = {{.reversed = reverses}},
                   .stacked = {{.reversed = reverses}},
                   .keeps_shapes = true};
    own_inputs.push_back(fed);
    const Term lengths = column_of_lengths();
    if (lengths) {
      own_inputs.push_back(x.length(0).counted());
      loop.scanned.push_back(loop.scanned.front());
    }

    Pen& outer = x.pen();
    Body body(outer.graph, loop, edges_of(own_inputs));
    write_step(body, loop.carried, {r, biases[1], lengths});
    const Edges results = std::move(body).to_loop(loop, edges_of(own_inputs)).add_to(outer);
    Terms outputs{outer(results.back())};
    for (Edge* const state : std::span(results).first(loop.carried)) {
      outputs.push_back(lengths ? where(lengths > 0, outer(state), 0) : outer(state));
    }
    return outputs;
  }

 private:
  struct Shared {
    Term weights;
    Term biases;
    Term lengths;
  };

  /// This direction's part of an input.
  Term own(std::size_t input, std::int64_t axis = 0) const {
    return node_.input(input).picked(axis, direction_);
  }

  Term column_of_lengths() const {
    const Term given = node_.input(Input::sequence_lens);
    return given ? given.as(DType::int64).reshaped({-1, 1}) : given;
  }

  Term gate(std::size_t activation, Term x) const {
    if (std::isfinite(op_.clip)) x = x.clipped(-op_.clip, op_.clip);
    return activated(activations_[activation], x);
  }

  void write_step(Body& body, std::size_t carried, const Shared& shared) const {
    Pen pen{body.graph(), node_.pass.pen.name};
    const auto inner = [&](Term outer) { return pen(body.capture(outer.edge())); };
    const Terms parameters = pen(body.parameters());
    const auto before = std::span(parameters).subspan(1, carried);
    const Term fed = parameters[1 + carried];
    const Term weights = inner(shared.weights);
    const Term biases = inner(shared.biases);
    const auto recur = [&](Term h) {
      return emit(ops::Gemm{.trans_b = true}, {h, weights, biases});
    };

    Terms after;
    if (gates_ == 1) after = {gate(0, fed + recur(before[0]))};
    if (gates_ == 3) after = {gru_step(equal_parts(fed, 1, 3), before[0], recur)};
    if (gates_ == 4) {
      const Term peepholes = node_.input(Input::p) ? inner(own(Input::p)) : Term();
      after = lstm_step(equal_parts(fed + recur(before[0]), 1, 4), before[1], peepholes);
    }
    const Term is_live = shared.lengths ? parameters.back() < inner(shared.lengths) : Term();
    for (std::size_t state = 0; state < carried; ++state) {
      body.add_output(
          (is_live ? where(is_live, after[state], before[state]) : after[state]).edge());
    }
    body.add_output((is_live ? where(is_live, after[0], 0) : after[0]).edge());
  }

  /// The gates are update, reset and candidate.
  Term gru_step(const Terms& fed, Term h, FunctionRef<Term(Term)> recur) const {
    const Terms fed_back = equal_parts(recur(h), 1, 3);
    const Term update = gate(0, fed[0] + fed_back[0]);
    const Term reset = gate(0, fed[1] + fed_back[1]);
    const Term recalled = node_.op<ops::GRU>().linear_before_reset
                              ? reset * fed_back[2]
                              : equal_parts(recur(reset * h), 1, 3)[2];
    const Term candidate = gate(1, fed[2] + recalled);
    return candidate + update * (h - candidate);
  }

  /// The gates are input, output, forget and cell.
  Terms lstm_step(const Terms& gates, Term c, Term peepholes) const {
    const Terms peeps = peepholes ? equal_parts(peepholes, 0, 3) : Terms();
    const auto opened = [&](std::size_t index, Term cell) {
      return gate(0, peepholes ? gates[index] + peeps[index] * cell : gates[index]);
    };
    const Term input = opened(0, c);
    const Term forget = node_.op<ops::LSTM>().input_forget ? 1 - input : opened(2, c);
    const Term next = forget * c + input * gate(1, gates[3]);
    return {opened(1, next) * activated(activations_[2], next), next};
  }

  const Backward& node_;
  const ops::Recurrence& op_;
  const std::int64_t gates_;
  const std::int64_t direction_;
  std::vector<RecurrentActivation> activations_;
};

}  // namespace

Terms recurrent_gradient(Backward& node, const ops::Recurrence& op, std::int64_t gates) {
  return node.through([&] {
    std::vector<Terms> outputs(gates == 4 ? 3 : 2);
    for (std::int64_t direction = 0; direction < direction_count(op); ++direction) {
      for (std::size_t index = 0; const Term part : Unrolling(node, op, gates, direction).run()) {
        outputs[index++].push_back(part.unsqueezed({-3}));
      }
    }
    Terms results;
    for (const Terms& parts : outputs) {
      const Term joined = concat(-3, parts);
      const Integers batch_first = results.empty() ? Integers{2, 0, 1, 3} : Integers{1, 0, 2};
      results.push_back(op.layout ? joined.transposed(batch_first) : joined);
    }
    return results;
  });
}

}  // namespace troupe::ir
