// RNN, GRU and LSTM: products on packed weights, with vector code between them. oneDNN's
// recurrent primitives would have to be compiled anew for every length of sequence.

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/cpu/products/multiplier.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/recurrent/recurrent_cell.hpp"
#include "kernels/cpu/registry.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

using enum ir::RecurrentInput::Index;

/// What sets one kind of layer apart.
struct Layer {
  ops::Recurrence op;
  std::int64_t gates;
  bool input_forget = false;
  /// A GRU whose reset gate comes before the product with R, which then takes two products a step.
  bool resets_first = false;
};

/// The rows of W or R that belong to some gates of one direction.
struct GateRows {
  std::size_t input;
  std::int64_t direction;
  std::int64_t first_gate;
  std::int64_t gates;
  /// Null unless they are constant float32.
  std::shared_ptr<PanelMatrix> packed{};

  /// As the right-hand side of a product, for a hidden state of that length.
  Tensor matrix_in(const Tensor& all, std::int64_t hidden) const {
    const Tensor rows =
        narrow(narrow(all, 0, direction, 1), 1, first_gate * hidden, gates * hidden);
    return transposed(rows.reshape(rows.shape().slice(1)), {1, 0});
  }
};

/// For each direction in turn: those of W, and then those of R in one part or two.
std::vector<GateRows> rows_of(const Layer& layer) {
  std::vector<GateRows> all;
  for (std::int64_t direction = 0; direction < ir::direction_count(layer.op); ++direction) {
    all.push_back({w, direction, 0, layer.gates});
    all.push_back({r, direction, 0, layer.resets_first ? 2 : layer.gates});
    if (layer.resets_first) all.push_back({r, direction, 2, 1});
  }
  return all;
}

/// `x @ rows`, for `x` of one shape unless the rows are packed.
class Projection {
 public:
  Projection(GateRows rows, Packing packing) : rows_(std::move(rows)), multiply_(packing) {}

  /// Call before the steps of a request, and with null after them.
  void bind(const Call* call, std::int64_t hidden) {
    matrix_ = call == nullptr || rows_.packed
                  ? Tensor()
                  : contiguous(call->context(), rows_.matrix_in(call->input(rows_.input), hidden));
  }

  /// Replaces each of `matrices` with its product. There is only one, unless the rows are packed.
  void operator()(const Context& context, std::span<Tensor> matrices) {
    if (matrices.size() == 1) {
      matrices[0] = multiply(context, matrices[0]);
      return;
    }
    const Tensor all = multiply(context, stack_rows(context, matrices));
    for (std::int64_t first = 0; Tensor& each : matrices) {
      each = narrow(all, 0, first, each.shape()[0]);
      first += each.shape()[0];
    }
  }

 private:
  Tensor multiply(const Context& context, const Tensor& input) {
    if (!rows_.packed) return multiply_(context, input, matrix_);
    const std::int64_t columns = rows_.packed->columns();
    Tensor product = context.allocate(DType::float32, {input.shape()[0], columns});
    rows_.packed->multiply(context, input, {data_of<float>(product), columns});
    return product;
  }

  GateRows rows_;
  Tensor matrix_;
  Multiplier multiply_;
};

/// One direction of one request.
template <class T>
class Pass {
 public:
  Pass(Call& call, const Layer& layer, std::int64_t direction,
       std::span<const ir::RecurrentActivation> activations)
      : call_(call),
        context_(call.context()),
        layer_(layer),
        direction_(direction),
        steps_(call.input(x).shape()[layer.op.layout ? 1 : 0]),
        batch_(call.input(x).shape()[layer.op.layout ? 0 : 1]),
        hidden_(call.input(r).shape().back()),
        cell_(hidden_, layer.op.clip, activations),
        h_(initial_state(initial_h)),
        c_(initial_state(initial_c)),
        lengths_(checked_lengths()),
        gates_(call.input(x).reshape({steps_ * batch_, call.input(x).shape().back()})) {}

  /// Takes the passes of one direction through their steps together, and fills their outputs.
  static void run(std::span<Pass> passes, std::span<Projection> projections) {
    const Pass& first = passes.front();
    std::vector<Pass*> active;
    for (Pass& pass : passes) active.push_back(&pass);
    std::vector<Tensor> matrices;
    const auto project = [&](std::size_t index, Tensor Pass::* operand, const auto& use) {
      matrices.clear();
      for (const Pass* const pass : active) matrices.push_back(pass->*operand);
      projections[index](first.context_, matrices);
      for (std::size_t at = 0; at < active.size(); ++at) use(*active[at], matrices[at]);
    };

    for (Projection& projection : projections) projection.bind(&first.call_, first.hidden_);
    project(0, &Pass::gates_, [](Pass& pass, const Tensor& gates) { pass.begin(gates); });
    for (std::int64_t step = 0;; ++step) {
      std::erase_if(active, [&](const Pass* pass) { return pass->steps_ == step; });
      if (active.empty()) break;
      project(1, &Pass::h_, [&](Pass& pass, const Tensor& sums) { pass.advance(step, sums); });
      if (first.layer_.resets_first)
        project(2, &Pass::c_, [&](Pass& pass, const Tensor& sums) { pass.update_gru(step, sums); });
      for (const Pass* const pass : active) pass->write_step(step);
    }
    for (Projection& projection : projections) projection.bind(nullptr, first.hidden_);
    for (const Pass& pass : passes) pass.write_states();
  }

 private:
  void write_step(std::int64_t step) const {
    const Tensor& y = call_.outputs()[0].tensor();
    const Strides& strides = y.strides();
    const auto [time_stride, direction_stride, item_stride] =
        layer_.op.layout ? std::array{strides[1], strides[2], strides[0]}
                         : std::array{strides[0], strides[1], strides[2]};
    for_items(step, [&](std::int64_t item, std::int64_t time) {
      std::copy_n(
          row(h_, item), hidden_,
          data_of<T>(y) + time * time_stride + direction_ * direction_stride + item * item_stride);
    });
  }

  /// Y_h and Y_c, as far as the node has them.
  void write_states() const {
    for (std::size_t index = 1; index < call_.output_count(); ++index) {
      const Tensor& state = index == 1 ? h_ : c_;
      for (std::int64_t item = 0; item < batch_; ++item) {
        if (lengths_[item] == 0) std::fill_n(row(state, item), hidden_, T{});
      }
      copy(context_, state, own_part(call_.outputs()[index].tensor()));
    }
  }

  static T* row(const Tensor& matrix, std::int64_t index) {
    return data_of<T>(matrix) + index * matrix.shape()[1];
  }

  /// This direction's matrix in a tensor of states.
  Tensor own_part(const Tensor& states) const {
    return narrow(states, layer_.op.layout ? 1 : 0, direction_, 1).reshape({batch_, hidden_});
  }

  Tensor initial_state(std::size_t input) const {
    Tensor state = context_.allocate(dtype_of<T>, {batch_, hidden_});
    call_.has(input) ? copy(context_, own_part(call_.input(input)), state) : clear(context_, state);
    return state;
  }

  std::vector<std::int64_t> checked_lengths() const {
    std::vector<std::int64_t> lengths(batch_, steps_);
    for (std::int64_t item = 0; item < batch_ && call_.has(sequence_lens); ++item) {
      lengths[item] = data_of<std::int32_t>(call_.input(sequence_lens))[item];
      require(lengths[item] >= 0 && lengths[item] <= steps_,
              "a length is {}, but must be from 0 to {}", lengths[item], steps_);
    }
    return lengths;
  }

  /// A GRU that resets last keeps R's bias out of the gates, since the reset scales part of it.
  bool adds_bias_late() const { return layer_.gates == 3 && !layer_.resets_first; }
  const T* biases(bool recurrent) const {
    return row(call_.input(b), direction_) + (recurrent ? layer_.gates * hidden_ : 0);
  }

  /// Takes the share of X in the gates of every step.
  void begin(const Tensor& products) {
    gates_ = products;
    for (std::int64_t index = 0; index < steps_ * batch_ && call_.has(b); ++index) {
      T* const gates = row(gates_, index);
      cell_.add(gates, gates, biases(false), layer_.gates);
      if (!adds_bias_late()) cell_.add(gates, gates, biases(true), layer_.gates);
    }
  }

  /// Calls `body(item, time)` for each item whose sequence has not ended.
  void for_items(std::int64_t step, FunctionRef<void(std::int64_t, std::int64_t)> body) const {
    const bool backwards =
        direction_ == 1 || layer_.op.direction == ops::Recurrence::Direction::reverse;
    context_.for_each(batch_, 4 * layer_.gates * hidden_, [&](std::int64_t item) {
      if (step < lengths_[item]) body(item, backwards ? lengths_[item] - 1 - step : step);
    });
  }

  T* gates_of(std::int64_t item, std::int64_t time) const {
    return row(gates_, layer_.op.layout ? item * steps_ + time : time * batch_ + item);
  }

  void advance(std::int64_t step, const Tensor& recurrent) {
    if (layer_.gates == 3) return advance_gru(step, recurrent);
    const T* const peepholes = call_.has(p) ? row(call_.input(p), direction_) : nullptr;
    for_items(step, [&](std::int64_t item, std::int64_t time) {
      T* const gates = gates_of(item, time);
      cell_.add(gates, gates, row(recurrent, item), layer_.gates);
      if (layer_.gates == 1) return cell_.plain(gates, row(h_, item));
      cell_.lstm(gates, peepholes, layer_.input_forget, row(h_, item), row(c_, item));
    });
  }

  /// A GRU has no cell state, so `c_` holds what the reset gate lets through.
  void advance_gru(std::int64_t step, const Tensor& recurrent) {
    for_items(step, [&](std::int64_t item, std::int64_t time) {
      T* const gates = gates_of(item, time);
      T* const products = row(recurrent, item);
      if (adds_bias_late() && call_.has(b)) cell_.add(products, products, biases(true), 3);
      cell_.add(gates, gates, products, 2);
      cell_.gru_gates(gates, layer_.resets_first ? row(h_, item) : products + 2 * hidden_,
                      row(c_, item));
    });
    if (!layer_.resets_first) update_gru(step, c_);
  }

  void update_gru(std::int64_t step, const Tensor& reset) {
    for_items(step, [&](std::int64_t item, std::int64_t time) {
      T* const gates = gates_of(item, time);
      T* const candidate = gates + 2 * hidden_;
      cell_.add(candidate, candidate, row(reset, item), 1);
      cell_.gru_update(gates, candidate, row(h_, item));
    });
  }

  Call& call_;
  const Context& context_;
  const Layer& layer_;
  std::int64_t direction_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t hidden_;
  RecurrentCell<T> cell_;
  Tensor h_;
  Tensor c_;
  std::vector<std::int64_t> lengths_;
  /// Until it begins, the rows of X.
  Tensor gates_;
};

void run_layer(std::span<Call* const> calls, const Layer& layer, std::span<Projection> projections,
               std::span<const ir::RecurrentActivation> activations) {
  for (Call* const call : calls) {
    for (std::size_t index = 0; index < call->output_count(); ++index) call->output(index);
    if (call->has(sequence_lens)) clear(call->context(), call->outputs()[0].tensor());
  }
  const std::int64_t directions = ir::direction_count(layer.op);
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    const auto own = [&](auto list) {
      return list.subspan(direction * list.size() / directions, list.size() / directions);
    };
    dispatch(FloatTypes{}, calls.front()->output_dtype(), [&]<class T>() {
      std::vector<Pass<T>> passes;
      passes.reserve(calls.size());
      for (Call* const call : calls) passes.emplace_back(*call, layer, direction, own(activations));
      Pass<T>::run(passes, own(projections));
    });
  }
}

/// For a layer whose weights are all packed. A call's rows are the items of its batch.
JointKernel joint_layer(const Layer& layer, const std::vector<GateRows>& weights) {
  std::size_t bytes = 0;
  for (const GateRows& rows : weights) bytes += rows.packed->bytes();
  const auto items = [axis = layer.op.layout ? 0 : 1](const Call& call) {
    return call.input(x).size() > 0 ? call.input(x).shape()[axis] : 0;
  };
  return {bytes, items,
          [layer, weights,
           activations = ir::activations_of(layer.op, layer.gates)](std::span<Call* const> calls) {
            std::vector<Projection> projections;
            projections.reserve(weights.size());
            for (const GateRows& rows : weights) projections.emplace_back(rows, Packing::none);
            run_layer(calls, layer, projections, activations);
          }};
}

Step prepare(const Call& call, const Layer& layer, const std::vector<GateRows>& weights,
             Engine engine) {
  const Shape& input = call.input(x).shape();
  std::vector<Projection> projections;
  for (const GateRows& rows : weights) {
    const std::int64_t count =
        rows.input == w ? input[0] * input[1] : input[layer.op.layout ? 0 : 1];
    const std::int64_t depth = call.input(rows.input).shape().back();
    const std::int64_t columns = rows.gates * call.input(r).shape().back();
    const bool packs = call.input(x).dtype() == DType::float32 &&
                       pays_to_pack({count, depth}, {depth, columns}) == true;
    projections.emplace_back(rows, packs ? packing_for(engine, call.context()) : Packing::none);
  }
  return [layer, projections, activations = ir::activations_of(layer.op, layer.gates)](
             Call& each) mutable { run_layer(std::array{&each}, layer, projections, activations); };
}

/// Packs all the rows of W, or of R, if it is a constant that has the shape it should.
void pack(Blueprint& blueprint, const Layer& layer, std::size_t input,
          std::vector<GateRows>& weights) {
  if (blueprint.packable_shape(input) == nullptr) return;
  const Shape& shape = *blueprint.packable_shape(input);
  if (shape.rank() != 3 || shape[0] != ir::direction_count(layer.op) || shape[1] % layer.gates != 0)
    return;
  for (GateRows& rows : weights) {
    if (rows.input != input) continue;
    const std::string form = fmt::format("gates {} to {} of {}, direction {}", rows.first_gate,
                                         rows.first_gate + rows.gates, layer.gates, rows.direction);
    rows.packed = blueprint.absorb_shared<PanelMatrix>(input, form, [&](const Tensor& all) {
      return std::make_shared<PanelMatrix>(blueprint.context(),
                                           rows.matrix_in(all, shape[1] / layer.gates));
    });
  }
}

Layer layer_of(const ops::RNN& op) { return {op.recurrence, 1}; }
Layer layer_of(const ops::LSTM& op) { return {op.recurrence, 4, op.input_forget}; }
Layer layer_of(const ops::GRU& op) {
  return {.op = op.recurrence, .gates = 3, .resets_first = !op.linear_before_reset};
}

template <class Op>
Kernel build(Blueprint& blueprint, Engine engine) {
  const Layer layer = layer_of(blueprint.op<Op>());
  std::vector<GateRows> weights = rows_of(layer);
  if (engine == Engine::simd) {
    pack(blueprint, layer, w, weights);
    pack(blueprint, layer, r, weights);
    if (std::ranges::all_of(weights, [](const GateRows& rows) { return rows.packed != nullptr; }))
      blueprint.joint = joint_layer(layer, weights);
  }
  return [layer, weights, engine](Call& call) { return prepare(call, layer, weights, engine); };
}

}  // namespace

void add_recurrent_kernels(KernelRegistry& registry) {
  add_for_engines<ops::RNN>(registry, build<ops::RNN>, {Engine::simd});
  add_for_engines<ops::GRU>(registry, build<ops::GRU>, {Engine::simd});
  add_for_engines<ops::LSTM>(registry, build<ops::LSTM>, {Engine::simd});
}

}  // namespace troupe::kernels::cpu
