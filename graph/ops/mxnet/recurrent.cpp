// MXNet's RNN, which holds the weights of all its layers in one vector.

#include "graph/ir/body.hpp"
#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

using ir::concat;

bool is_lstm(const Attributes& given) { return given.text("mode") == "lstm"; }

class LayerStack {
 public:
  explicit LayerStack(const Node& node)
      : node_(node),
        mode_(node.choice("mode", {"rnn_relu", "rnn_tanh", "gru", "lstm"})),
        gates_(mode_ < 2 ? 1 : static_cast<std::int64_t>(mode_) + 1),
        hidden_(static_cast<std::int64_t>(node.count("state_size"))),
        width_(node.has("projection_size")
                   ? static_cast<std::int64_t>(node.count("projection_size"))
                   : hidden_),
        directions_(node.flag("bidirectional") ? 2 : 1),
        layers_(static_cast<std::int64_t>(node.count("num_layers"))),
        lengths_(node.flag("use_sequence_length") ? node.inputs().back().as(DType::int32) : Term()),
        next_weight_(node.constant(Tensor::scalar(std::int64_t{0}))),
        next_bias_(node[1].length(0) - 2 * layers_ * directions_ * gates_ * hidden_) {
    require(is_lstm(node) || !is_special(), "only an LSTM has a projection or a clip");
    if (lengths_ && is_special())
      fail(ErrorCode::unsupported, "lengths with a projection or a clip are not supported");
  }

  Terms run() {
    const std::int64_t rows = gates_ * hidden_;
    const std::int64_t own = rows * width_ + (node_.has("projection_size") ? width_ * hidden_ : 0);
    // The size of the vector tells that of the input, which the file need not give.
    Term features =
        (next_bias_ - directions_ * (layers_ * own + (layers_ - 1) * rows * directions_ * width_)) /
        (directions_ * rows);
    Term x = node_[0];
    std::array<Terms, 2> states;
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      if (layer > 0 && node_.real("p") > 0)
        x = emit(ops::Dropout{}, {x, x.number(node_.real("p"))});
      Terms outputs;
      for (std::int64_t direction = 0; direction < directions_; ++direction) {
        const Terms results =
            run_direction(x, features, layer * directions_ + direction, direction == 1);
        outputs.push_back(results[0]);
        for (std::size_t state = 1; state < results.size(); ++state)
          states[state - 1].push_back(results[state]);
      }
      x = concat(2, outputs);
      features = features.number(static_cast<double>(directions_ * width_));
    }
    return {x, concat(0, states[0]), is_lstm(node_) ? concat(0, states[1]) : Term()};
  }

 private:
  struct Weights {
    Term input;
    Term recurrent;
    Term projection;
    Term input_bias;
    Term recurrent_bias;
  };

  bool is_special() const {
    return node_.has("projection_size") || node_.has("lstm_state_clip_min");
  }

  Term take(Term& cursor, std::int64_t rows, const ir::Quantity& columns) const {
    const Term start = std::exchange(cursor, cursor + columns.beside(cursor) * rows);
    return node_[1].sliced(0, start, cursor).reshaped({rows, -1});
  }

  /// With the gates in ONNX's order, and a first axis for the direction.
  Term in_onnx_order(Term matrix) const {
    const Integers order = gates_ == 4   ? Integers{0, 3, 1, 2}
                           : gates_ == 3 ? Integers{1, 0, 2}
                                         : Integers{0};
    return matrix.reshaped({gates_, -1})
        .picked(0, matrix.integers(order))
        .reshaped({1, gates_ * hidden_, -1});
  }

  /// The outputs, and the last states with a first axis of 1.
  Terms run_direction(Term x, Term features, std::int64_t number, bool reverses) {
    const std::int64_t rows = gates_ * hidden_;
    const Weights weights{
        take(next_weight_, rows, features), take(next_weight_, rows, width_),
        node_.has("projection_size") ? take(next_weight_, width_, hidden_) : Term(),
        take(next_bias_, rows, 1), take(next_bias_, rows, 1)};
    const auto first = [&](std::size_t input) {
      return node_[input].sliced(0, number, number + 1).expanded(x.list({1, x.length(1), 1}));
    };
    if (is_special()) return run_as_loop(x, weights, {first(2), first(3)}, reverses);

    ops::Recurrence how{hidden_, reverses ? ops::Recurrence::Direction::reverse
                                          : ops::Recurrence::Direction::forward};
    if (mode_ == 0) how.activations = {"Relu"};
    const Term biases =
        concat(1, {in_onnx_order(weights.input_bias), in_onnx_order(weights.recurrent_bias)})
            .reshaped({1, -1});
    const std::any op = gates_ == 4   ? std::any(ops::LSTM{how})
                        : gates_ == 3 ? std::any(ops::GRU{how, true})
                                      : ops::RNN{how};
    Terms results = emit(op,
                         {x, in_onnx_order(weights.input), in_onnx_order(weights.recurrent), biases,
                          lengths_, first(2), gates_ == 4 ? first(3) : Term()},
                         gates_ == 4 ? 3 : 2);
    results[0] = results[0].squeezed({1});
    return results;
  }

  Terms run_as_loop(Term x, const Weights& weights, const Terms& states, bool reverses) const {
    ir::Pen& outer = x.pen();
    const Term fed = matmul(x, weights.input.transposed({1, 0})) +
                     (weights.input_bias + weights.recurrent_bias).reshaped({-1});
    const ops::Loop loop{.carried = 2,
                         .scanned = {{.reversed = reverses}},
                         .stacked = {{.reversed = reverses}},
                         .keeps_shapes = true};
    const ir::Edges inputs = ir::edges_of({{}, {}, states[0], states[1], fed});
    ir::Body body(outer.graph, loop, inputs);
    ir::Pen pen{body.graph(), outer.name};
    const auto times = [&](Term h, Term matrix) {
      return matmul(h, pen(body.capture(matrix.transposed({1, 0}).edge())));
    };
    const Terms gates =
        emit(ops::Split{2, 4},
             {pen(body.parameters()[3]) + times(pen(body.parameters()[1]), weights.recurrent)}, 4);
    const auto opened = [&](std::size_t gate) { return emit(ops::Sigmoid{}, {gates[gate]}); };
    Term c = opened(1) * pen(body.parameters()[2]) + opened(0) * emit(ops::Tanh{}, {gates[2]});
    if (node_.has("lstm_state_clip_min"))
      c = c.clipped(node_.real("lstm_state_clip_min"), node_.real("lstm_state_clip_max"));
    Term h = opened(3) * emit(ops::Tanh{}, {c});
    if (weights.projection) h = times(h, weights.projection);
    for (const Term result : {h, c, h.squeezed({0})}) body.add_output(result.edge());
    const ir::Edges results = std::move(body).to_loop(loop, inputs).add_to(outer);
    return {outer(results[2]), outer(results[0]), outer(results[1])};
  }

  const Node& node_;
  const std::size_t mode_;
  const std::int64_t gates_;
  const std::int64_t hidden_;
  /// Of the hidden state, after any projection.
  const std::int64_t width_;
  const std::int64_t directions_;
  const std::int64_t layers_;
  const Term lengths_;
  Term next_weight_;
  Term next_bias_;
};

}  // namespace

Translations recurrent_operators() {
  return {{"RNN _npx_rnn", "data parameters state state_cell sequence_length",
           "mode state_size num_layers bidirectional=False p=0 state_outputs=False "
           "projection_size=None lstm_state_clip_min=None lstm_state_clip_max=None "
           "lstm_state_clip_nan=False use_sequence_length=False",
           [](const Node& node) {
             if (node.flag("lstm_state_clip_nan"))
               fail(ErrorCode::unsupported, "lstm_state_clip_nan is not supported");
             return LayerStack(node).run();
           },
           Translation::Rank::of_sequences,
           [](const Attributes& given) -> std::size_t {
             return (is_lstm(given) ? 4 : 3) + (given.flag("use_sequence_length") ? 1 : 0);
           },
           [](const Attributes& given) -> std::size_t {
             return !given.flag("state_outputs") ? 1 : is_lstm(given) ? 3 : 2;
           }}};
}

}  // namespace troupe::mxnet
