// Recurrent layers with their usual activations, as a product and a kernel or a few for each step.

#include "graph/ops/layers/recurrent.hpp"

#include <cmath>

#include "kernels/copy.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/ops/products.hpp"
#include "kernels/cuda/registry.hpp"

namespace troupe::kernels::cuda {
namespace {

using Input = ir::RecurrentInput;

/// The view at one position of an axis, without that axis.
Tensor at(const Tensor& tensor, std::size_t axis, std::int64_t position) {
  const auto without = [&](const Shape& all) {
    return all.slice(0, axis).concat(all.slice(axis + 1));
  };
  return view(tensor, without(tensor.shape()), without(tensor.strides()),
              position * tensor.strides()[axis]);
}

/// One direction of a layer. Each step reads `fed`, which is its input's product with W, and the
/// state `h`, and writes `next`.
struct Cell {
  /// `count` gates, from `first`, of something that has them all along its last axis.
  Tensor gates(const Tensor& all, std::int64_t first, std::int64_t count = 1) const {
    return all ? narrow(all, all.rank() - 1, first * hidden, count * hidden) : all;
  }
  /// Some gates' products with R, and their bias.
  Tensor recur(const Tensor& state, std::int64_t first, std::int64_t count,
               Tensor added = {}) const {
    return multiply(context, state, gates(weights, first, count),
                    {gates(bias, first, count), std::move(added)});
  }

  void step(const ops::RNN& /*op*/, const Tensor& fed, const Tensor& next) const {
    map(context, next, "tanh(x0)", {recur(h, 0, 1, fed)});
  }

  void step(const ops::LSTM& /*op*/, const Tensor& fed, const Tensor& next) const {
    // Up to so many multiplications, a launch takes longer than the product does.
    constexpr std::int64_t small_product = 1 << 23;
    const std::int64_t items = next.shape()[0];
    const bool multiplies = items * weights.size() <= small_product;
    const Tensor sums = multiplies ? fed : recur(h, 0, 4, fed);
    const device::LstmArguments arguments{data_of(sums),
                                          data_of(weights),
                                          multiplies ? data_or_null(bias) : nullptr,
                                          data_of(h),
                                          data_of(c),
                                          data_of(next),
                                          sums.strides()[0],
                                          h.strides()[0],
                                          c.strides()[0],
                                          next.strides()[0],
                                          items,
                                          hidden};
    const int team = multiplies ? device::warp_size : 1;
    Stream::of(context).run({"lstm.cuh", "LstmArguments", "lstm_step", {next.dtype(), team}},
                            {items * hidden * team}, &arguments);
  }

  /// The gates are update, reset and hidden.
  void step(const ops::GRU& op, const Tensor& fed, const Tensor& next) const {
    const Tensor both = recur(h, 0, 2, gates(fed, 0, 2));
    const auto reset = [&](const Tensor& x) {
      return map(context, context.allocate(x.dtype(), x.shape()), "sigmoid(x0) * x1",
                 {gates(both, 1), x});
    };
    const Tensor remembered =
        op.linear_before_reset ? reset(recur(h, 2, 1)) : recur(reset(h), 2, 1);
    map(context, next, "sigmoid(-x0) * tanh(x1 + x2) + sigmoid(x0) * x3",
        {gates(both, 0), gates(fed, 2), remembered, h});
  }

  const Context& context;
  std::int64_t hidden;
  /// R, transposed.
  Tensor weights;
  Tensor bias;
  Tensor h;
  Tensor c;
};

template <class Op>
void run_layer(Call& call) {
  const Context& context = call.context();
  const Op& op = call.op<Op>();
  const bool batch_first = op.recurrence.layout;
  const Tensor x = batch_first ? transposed(call.input(Input::x), {1, 0, 2}) : call.input(Input::x);
  const Tensor y = batch_first ? transposed(call.output(), {1, 2, 0, 3}) : call.output();
  const auto [steps, directions, batch, hidden] =
      std::array{y.shape()[0], y.shape()[1], y.shape()[2], y.shape()[3]};
  const auto state_from = [&, shape = batch_first ? Shape{batch, directions, hidden}
                                                  : y.shape().slice(1)](std::size_t input) {
    Tensor state = context.allocate(y.dtype(), shape);
    copy(context, call.has(input) ? call.input(input) : Tensor::scalar(0.0F), state);
    return state;
  };
  const Tensor h = state_from(Input::initial_h);
  const Tensor c = std::is_same_v<Op, ops::LSTM> ? state_from(Input::initial_c) : h;

  for (std::int64_t direction = 0; direction < directions && steps > 0; ++direction) {
    const auto own = [&](std::size_t input) { return at(call.input(input), 0, direction); };
    const std::int64_t width = own(Input::w).shape()[0];
    const auto bias = [&](std::int64_t side) {
      return call.has(Input::b) ? narrow(own(Input::b), 0, side * width, width) : Tensor();
    };
    const Tensor fed = multiply(context, x, flipped(own(Input::w)), {bias(0)});
    const Tensor last = at(h, batch_first ? 1 : 0, direction);
    Cell cell{context, hidden, flipped(own(Input::r)),
              bias(1), last,   at(c, batch_first ? 1 : 0, direction)};
    const bool is_reverse =
        direction == 1 || op.recurrence.direction == ops::Recurrence::Direction::reverse;
    for (std::int64_t done = 0; done < steps; ++done) {
      const std::int64_t time = is_reverse ? steps - 1 - done : done;
      const Tensor next = at(at(y, 0, time), 0, direction);
      cell.step(op, at(fed, 0, time), next);
      cell.h = next;
    }
    copy(context, cell.h, last);
  }
  call.set_output(1, h);
  call.set_output(2, c);
}

template <class Op>
void add_layer(KernelRegistry& registry) {
  registry.add<Op>(run_layer<Op>).only_if([](const ir::Node& node) {
    const ops::Recurrence& op = node.op.as<Op>().recurrence;
    const bool couples_gates = node.op.is<ops::LSTM>() && node.op.as<ops::LSTM>().input_forget;
    return op.activations.empty() && std::isinf(op.clip) && !couples_gates &&
           node.input(Input::sequence_lens) == nullptr && node.input(Input::p) == nullptr;
  });
}

}  // namespace

void add_recurrent_kernels(KernelRegistry& registry) {
  add_layer<ops::GRU>(registry);
  add_layer<ops::LSTM>(registry);
  add_layer<ops::RNN>(registry);
}

}  // namespace troupe::kernels::cuda
