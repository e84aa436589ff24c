#pragma once

// The elementwise half of a recurrent layer: from one item's gates to its next state.

#include <cmath>
#include <span>

#include "graph/ops/layers/recurrent.hpp"
#include "kernels/cpu/formulas.hpp"

namespace troupe::kernels::cpu {

/// Every pointer is to a vector as long as the hidden state, or to several, one after another.
template <class T>
class RecurrentCell {
 public:
  RecurrentCell(std::int64_t hidden, float clip,
                std::span<const ir::RecurrentActivation> activations)
      : hidden_(hidden), clip_(clip), activations_(activations) {}

  /// `out = a + b`, over `count` vectors.
  void add(T* out, const T* a, const T* b, std::int64_t count) const {
    add_({out, {a, b}, {}, count * hidden_, {}});
  }

  void plain(T* gate, T* h) const { activate_gates(0, h, gate, 1); }

  /// The gates are input, output, forget and cell. `peepholes`, which may be null, lack the last.
  void lstm(T* gates, const T* peepholes, bool input_forget, T* h, T* c) const {
    T* const input = gates;
    T* const output = input + hidden_;
    T* const forget = output + hidden_;
    T* const candidate = forget + hidden_;
    if (peepholes == nullptr) {
      activate_gates(0, gates, gates, 3);
    } else {
      peep(input, peepholes, c);
      peep(forget, peepholes + 2 * hidden_, c);
    }
    if (input_forget)
      mul_add_({forget, {input, &minus_one, &one}, {false, true, true}, hidden_, {}});
    activate_gates(1, candidate, candidate, 1);
    mul(c, c, forget);
    mul_add(c, input, candidate, c);
    if (peepholes != nullptr) peep(output, peepholes + hidden_, c);
    activate(2, h, c, 1);
    mul(h, h, output);
  }

  /// A GRU's first half. The gates are update and reset, and `reset_state` gets `reset * state`.
  void gru_gates(T* gates, const T* state, T* reset_state) const {
    activate_gates(0, gates, gates, 2);
    mul(reset_state, gates + hidden_, state);
  }

  void gru_update(const T* update, T* candidate, T* h) const {
    activate_gates(1, candidate, candidate, 1);
    sub_({h, {h, candidate}, {}, hidden_, {}});
    mul_add(h, update, h, candidate);
  }

 private:
  static constexpr T one = 1;
  static constexpr T minus_one = -1;

  static RowFunction function(Formula formula) { return row_function(formula, dtype_of<T>); }

  void mul(T* out, const T* a, const T* b) const { mul_({out, {a, b}, {}, hidden_, {}}); }
  void mul_add(T* out, const T* a, const T* b, const T* c) const {
    mul_add_({out, {a, b, c}, {}, hidden_, {}});
  }

  void peep(T* gate, const T* weights, const T* c) const {
    mul_add(gate, weights, c, gate);
    activate_gates(0, gate, gate, 1);
  }

  void activate_gates(std::size_t activation, T* out, T* gates, std::int64_t count) const {
    if (std::isfinite(clip_)) {
      const T lowest = -clip_;
      function(Formula::clip)(
          {gates, {gates, &lowest, &clip_}, {false, true, true}, count * hidden_, {}});
    }
    activate(activation, out, gates, count);
  }

  void activate(std::size_t activation, T* out, const T* in, std::int64_t count) const {
    const auto [kind, alpha, beta] = activations_[activation];
    const std::int64_t length = count * hidden_;
    const auto apply = [&, parameters = RowParameters{alpha, beta}](RowFunction of, const T* x) {
      of({out, {x}, {}, length, parameters});
    };
    const auto rescale = [&](const T* x, T scale, T shift) {
      mul_add_({out, {x, &scale, &shift}, {false, true, true}, length, {}});
    };
    switch (kind) {
      using enum ir::RecurrentActivation::Kind;
      case sigmoid: return apply(sigmoid_, in);
      case tanh: return apply(tanh_, in);
      case elu: return apply(function(Formula::elu), in);
      case hard_sigmoid: return apply(function(Formula::hard_sigmoid), in);
      case leaky_relu: return apply(function(Formula::leaky_relu), in);
      case relu: return apply(function(Formula::relu), in);
      case softplus: return apply(function(Formula::softplus), in);
      case softsign: return apply(function(Formula::softsign), in);
      case thresholded_relu: return apply(function(Formula::thresholded_relu), in);
      case affine: return rescale(in, alpha, beta);
      case scaled_tanh:
        rescale(in, beta, 0);
        apply(tanh_, out);
        rescale(out, alpha, 0);
    }
  }

  std::int64_t hidden_;
  T clip_;
  std::span<const ir::RecurrentActivation> activations_;
  RowFunction add_ = function(Formula::add);
  RowFunction sub_ = function(Formula::sub);
  RowFunction mul_ = function(Formula::mul);
  RowFunction mul_add_ = function(Formula::mul_add);
  RowFunction sigmoid_ = function(Formula::sigmoid);
  RowFunction tanh_ = function(Formula::tanh);
};

}  // namespace troupe::kernels::cpu
