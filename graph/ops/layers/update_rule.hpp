#pragma once

#include <cstdint>

#include "troupe/ops/training.hpp"

namespace troupe::ir {

/// The numbers of an optimiser's step, in the terms that all of them share.
struct UpdateRule {
  enum class Kind : std::uint8_t { sgd, adam, adagrad };

  Kind kind;
  double rescale;
  /// Infinite for no limit.
  double clip;
  double decay;
  /// For SGD, the momentum.
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  /// AdamW's decay, which bypasses the states.
  double direct_decay = 0;

  // These two depend on the step.
  double rate = 0;
  double shrink = 1;

  static UpdateRule of(const ops::SgdUpdate& op);
  static UpdateRule of(const ops::AdamUpdate& op);
  static UpdateRule of(const ops::AdaGradUpdate& op);
};

}  // namespace troupe::ir
