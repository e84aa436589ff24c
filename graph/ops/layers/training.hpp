#pragma once

#include "graph/ir/gradient_ops.hpp"
#include "graph/ir/inference.hpp"
#include "troupe/ops/training.hpp"

namespace troupe::ir {

/// The inputs of an optimiser's update. Only Adam has the last.
struct UpdateInput {
  enum Index : std::uint8_t { weight, gradient, learning_rate, first_state, second_state, step };
  static constexpr std::size_t most_states = 2;
};

/// The input of an update that an output is the new value of.
inline std::size_t updated_input(std::size_t output) {
  return output == 0 ? std::size_t{UpdateInput::weight} : UpdateInput::first_state + output - 1;
}

/// Whether only the rows that the gradient stores change.
bool is_lazy(const ops::Update& update, const Inference& node);

Type recalled_type(const ops::Recall& op);

}  // namespace troupe::ir
