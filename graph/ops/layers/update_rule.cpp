#include "graph/ops/layers/update_rule.hpp"

#include <limits>
#include <utility>

namespace troupe::ir {
namespace {

UpdateRule shared_part(UpdateRule::Kind kind, const ops::Update& update) {
  const double clip =
      update.clip_gradient < 0 ? std::numeric_limits<double>::infinity() : update.clip_gradient;
  return {kind, update.rescale_grad, clip, update.weight_decay};
}

}  // namespace

UpdateRule UpdateRule::of(const ops::SgdUpdate& op) {
  UpdateRule rule = shared_part(Kind::sgd, op.update);
  rule.beta1 = op.momentum;
  return rule;
}

UpdateRule UpdateRule::of(const ops::AdamUpdate& op) {
  UpdateRule rule = shared_part(Kind::adam, op.update);
  rule.beta1 = op.beta1;
  rule.beta2 = op.beta2;
  rule.epsilon = op.epsilon;
  if (op.decoupled) std::swap(rule.decay, rule.direct_decay);
  return rule;
}

UpdateRule UpdateRule::of(const ops::AdaGradUpdate& op) {
  UpdateRule rule = shared_part(Kind::adagrad, op.update);
  rule.epsilon = op.epsilon;
  return rule;
}

}  // namespace troupe::ir
