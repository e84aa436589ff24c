#pragma once

#include "graph/ir/op_def.hpp"
#include "troupe/ops/recurrent.hpp"

namespace troupe::ir {

/// The inputs of a recurrent layer. Only an LSTM has the last two.
struct RecurrentInput {
  enum Index : std::uint8_t { x, w, r, b, sequence_lens, initial_h, initial_c, p };
};

struct RecurrentActivation {
  enum class Kind : std::uint8_t {
    affine,
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    scaled_tanh,
    sigmoid,
    softplus,
    softsign,
    tanh,
    thresholded_relu,
  };

  Kind kind;
  float alpha = 0;
  float beta = 0;
};

inline std::int64_t direction_count(const ops::Recurrence& op) {
  return op.direction == ops::Recurrence::Direction::bidirectional ? 2 : 1;
}

/// The activations of each direction in turn, for a layer of that many gates.
std::vector<RecurrentActivation> activations_of(const ops::Recurrence& op, std::int64_t gates);

std::vector<Term> recurrent_gradient(Backward& node, const ops::Recurrence& op, std::int64_t gates);

}  // namespace troupe::ir
