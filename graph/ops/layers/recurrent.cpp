#include "graph/ops/layers/recurrent.hpp"

#include <strings.h>

#include <algorithm>

#include "graph/ops/family.hpp"

namespace troupe::ir {
namespace {

using enum RecurrentInput::Index;
using Kind = RecurrentActivation::Kind;

struct KnownActivation {
  const char* name;
  Kind kind;
  /// The defaults of those that it takes.
  std::optional<float> alpha{};
  std::optional<float> beta{};
};

constexpr auto known_activations = std::to_array<KnownActivation>({
    {"Affine", Kind::affine, 1.0F, 0.0F},
    {"Elu", Kind::elu, 1.0F},
    {"HardSigmoid", Kind::hard_sigmoid, 0.2F, 0.5F},
    {"LeakyRelu", Kind::leaky_relu, 0.01F},
    {"Relu", Kind::relu},
    {"ScaledTanh", Kind::scaled_tanh, 1.0F, 1.0F},
    {"Sigmoid", Kind::sigmoid},
    {"Softplus", Kind::softplus},
    {"Softsign", Kind::softsign},
    {"Tanh", Kind::tanh},
    {"ThresholdedRelu", Kind::thresholded_relu, 1.0F},
});

const KnownActivation& activation_named(const std::string& name) {
  const auto* const found = std::ranges::find_if(known_activations, [&](const auto& known) {
    return strcasecmp(known.name, name.c_str()) == 0;
  });
  if (found == known_activations.end()) {
    fail(ErrorCode::invalid_argument, "there is no activation {}; expected one of {}",
         in_quotes(name),
         comma_separated(known_activations, [](const auto& known) { return known.name; }));
  }
  return *found;
}

/// Checks an input that is given against `wanted`, and fills in what is open there.
Shape matched(const Inference& node, std::size_t input, std::string_view name, Shape wanted) {
  if (!node.has(input)) return wanted;
  const Shape& given = node.shape(input);
  require(can_agree(given, wanted), "{} has the shape {}, but needs {}", name, given, wanted);
  for (std::size_t axis = 0; axis < wanted.rank(); ++axis) {
    if (wanted[axis] == dynamic) wanted[axis] = given[axis];
  }
  return wanted;
}

template <class Op, std::int64_t gates>
void recurrent_shapes(Inference& node) {
  const ops::Recurrence& op = node.op<Op>().recurrence;
  activations_of(op, gates);
  require(op.clip >= 0, "clip is {}, but cannot be negative", op.clip);
  require(op.hidden_size.value_or(0) >= 0, "hidden_size cannot be negative");
  node.require_rank(x, 3, 3);
  const std::int64_t directions = direction_count(op);
  const std::int64_t steps = node.shape(x)[op.layout ? 1 : 0];
  const std::int64_t batch = node.shape(x)[op.layout ? 0 : 1];
  const std::int64_t hidden =
      matched(node, r, "R", {directions, dynamic, op.hidden_size.value_or(dynamic)}).back();
  const Shape state =
      op.layout ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};

  matched(node, w, "W", {directions, multiply_dims(gates, hidden), node.shape(x)[2]});
  matched(node, r, "R", {directions, multiply_dims(gates, hidden), hidden});
  matched(node, b, "B", {directions, multiply_dims(2 * gates, hidden)});
  matched(node, sequence_lens, "sequence_lens", {batch});
  matched(node, initial_h, "initial_h", state);
  matched(node, initial_c, "initial_c", state);
  matched(node, p, "P", {directions, multiply_dims(3, hidden)});

  node.set_shape(0, op.layout ? Shape{batch, steps, directions, hidden}
                              : Shape{steps, directions, batch, hidden});
  node.set_shape(1, state);
  node.set_shape(2, state);
}

template <class Op, std::int64_t gates>
Declaration define_layer(OpRegistry& registry, std::string_view name, std::string_view summary) {
  Declaration op = registry.define<Op>(name, summary);
  const ops::Recurrence& shared = op.defaults<Op>().recurrence;
  return op.input("X", dtypes::floats, "Of shape [steps, batch, inputs].")
      .input("W", like(0), "The input weights: [directions, gates * hidden, inputs].")
      .input("R", like(0), "The recurrent weights: [directions, gates * hidden, hidden].")
      .optional_input("B", like(0), "The biases of both: [directions, 2 * gates * hidden].")
      .optional_input("sequence_lens", DType::int32, "The length of each sequence.")
      .optional_input("initial_h", like(0), "The first hidden state; zeros by default.")
      .attribute_at("hidden_size", &shared.hidden_size, "The length of the hidden state.")
      .attribute_at("direction", &shared.direction, "Which way it reads the sequence.",
                    {"forward", "reverse", "bidirectional"})
      .attribute_at("layout", &shared.layout, "Whether the batch is the first axis.")
      .attribute_at("activations", &shared.activations, "The activations of each direction.")
      .attribute_at("activation_alpha", &shared.activation_alpha, "Their first parameters.")
      .attribute_at("activation_beta", &shared.activation_beta, "Their second parameters.")
      .attribute_at("clip", &shared.clip, "The largest magnitude of a gate before its activation.")
      .output("Y")
      .optional_output("Y_h", like(0))
      .shapes(recurrent_shapes<Op, gates>)
      .gradient(
          [](Backward& node) { return recurrent_gradient(node, node.op<Op>().recurrence, gates); });
}

}  // namespace

std::vector<RecurrentActivation> activations_of(const ops::Recurrence& op, std::int64_t gates) {
  std::vector<RecurrentActivation> usual{{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}};
  if (gates == 3) usual.pop_back();
  if (gates == 1) usual = {{Kind::tanh}};
  const std::size_t count = usual.size() * direction_count(op);
  // ONNX's default for an RNN lists two, even for one direction.
  require(op.activations.empty() || op.activations.size() == count ||
              op.activations.size() == 2 * usual.size(),
          "it has {} activations, but needs {}", op.activations.size(), count);

  const auto take = [](std::span<const float>& list, std::optional<float> fallback) {
    if (!fallback || list.empty()) return fallback.value_or(0);
    return std::exchange(list, list.subspan(1)).front();
  };
  std::span<const float> alphas = op.activation_alpha;
  std::span<const float> betas = op.activation_beta;
  std::vector<RecurrentActivation> activations;
  for (std::size_t index = 0; index < count; ++index) {
    if (op.activations.empty()) {
      activations.push_back(usual[index % usual.size()]);
    } else {
      const KnownActivation& known = activation_named(op.activations[index]);
      activations.push_back({known.kind, take(alphas, known.alpha), take(betas, known.beta)});
    }
  }
  return activations;
}

void define_recurrent(OpRegistry& registry) {
  define_layer<ops::RNN, 1>(registry, "RNN", "A plain recurrent layer.");

  define_layer<ops::GRU, 3>(registry, "GRU", "A layer of gated recurrent units.")
      .attribute("linear_before_reset", &ops::GRU::linear_before_reset,
                 "Whether the reset gate applies after the product with `R`.");

  define_layer<ops::LSTM, 4>(registry, "LSTM", "A layer of long short-term memory.")
      .optional_input("initial_c", like(0), "The first cell state; zeros by default.")
      .optional_input("P", like(0), "The peephole weights: [directions, 3 * hidden].")
      .attribute("input_forget", &ops::LSTM::input_forget, "Whether it forgets what it takes in.")
      .optional_output("Y_c", like(0));
}

}  // namespace troupe::ir
