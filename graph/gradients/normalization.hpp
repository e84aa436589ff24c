#pragma once

// The gradient rules of the normalisations.

#include "graph/gradients/backward.hpp"

namespace troupe::ir {

/// The running statistics of training have none.
Terms batch_norm_gradient(Backward& node);
Terms group_norm_gradient(Backward& node);
Terms instance_norm_gradient(Backward& node);
Terms layer_norm_gradient(Backward& node);
Terms log_softmax_gradient(Backward& node);
Terms lp_norm_gradient(Backward& node);
Terms lrn_gradient(Backward& node);
Terms rms_norm_gradient(Backward& node);
Terms softmax_gradient(Backward& node);

}  // namespace troupe::ir
