#pragma once

// The usual float32 cases of the normalisations. Each gives null if it does not cover the call,
// unless it has a `general` step, which it then leaves that call to.

#include "kernels/call.hpp"

namespace troupe::kernels::cpu::onednn {

struct Moments {
  Tensor mean;
  Tensor variance;
};

/// It hands the moments of the batch to `finish`.
Step batch_norm_in_training(const Call& call, void (*finish)(Call&, const Moments&), Step general);
Step batch_norm_gradient(const Call& call);
Step group_norm(const Call& call, std::int64_t groups, float epsilon, Step general);
Step softmax(const Call& call, std::size_t axis, bool logarithmic);

}  // namespace troupe::kernels::cpu::onednn
