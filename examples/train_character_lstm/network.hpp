#pragma once

#include "examples/common/layers.hpp"

namespace examples {

inline constexpr std::int64_t lstm_width = 128;

/// From "characters", [steps, batch], and the states "h" and "c" to the "scores" of each next
/// character, the states "next h" and "next c", and the "loss" for "labels".
inline troupe::Graph character_network(std::int64_t alphabet) {
  using troupe::DType, troupe::dynamic, troupe::Symbol, troupe::Symbols;
  namespace ops = troupe::ops;
  troupe::Graph graph("characters");
  Layers layers(graph);
  const float bound = Layers::bound_for(lstm_width);
  const Symbol characters = graph.input("characters", DType::int64, {dynamic, dynamic});
  const Symbols states{graph.input("h", DType::float32, {dynamic, lstm_width}),
                       graph.input("c", DType::float32, {dynamic, lstm_width})};
  // The product of a one-hot vector with a matrix is a row of that matrix.
  const Symbol fed = graph.add(ops::Embedding{}, characters,
                               layers.weight("input.weight", {alphabet, 4 * lstm_width}, bound));

  const troupe::LoopValues all =
      graph.foreach ({fed}, states, [&](const Symbols& x, const Symbols& state) {
        const Symbol sum = x[0] + layers.linear("recurrent", state[0], lstm_width, 4 * lstm_width);
        const Symbols gates = graph.add_node(ops::Split{.axis = 1, .num_outputs = 4}, {sum});
        const auto gate = [&](std::size_t index) {
          return graph.add(ops::Sigmoid{}, gates[index]);
        };
        const Symbol c = gate(0) * graph.add(ops::Tanh{}, gates[2]) + gate(1) * state[1];
        const Symbol h = gate(3) * graph.add(ops::Tanh{}, c);
        return troupe::LoopValues{.outputs = {h}, .states = {h, c}};
      });

  const Symbol scores = layers.linear("head", all.outputs[0], lstm_width, alphabet);
  const Symbol labels = graph.input("labels", DType::int64, {dynamic, dynamic});
  graph.output("loss", troupe::losses::cross_entropy(graph, scores, labels));
  graph.output("scores", scores);
  graph.output("next h", all.states[0]);
  graph.output("next c", all.states[1]);
  return graph;
}

}  // namespace examples
