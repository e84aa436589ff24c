#pragma once

// Operators for training. An update gives the new weight, and then the new states.
namespace troupe::ops {

/// Its input, through which no gradient flows back.
struct StopGradient {};

/// The attributes that the updates share.
struct Update {
  float weight_decay = 0;
  float rescale_grad = 1;
  /// The largest magnitude of an element of the gradient. A negative one means no limit.
  float clip_gradient = -1;
  /// Whether a `row_sparse` gradient leaves the other rows alone, rather than counting as zeros.
  bool lazy_update = true;
  /// Whether the outputs of a lazy update are `row_sparse`, and hold only the rows that changed.
  bool changes_only = false;
};

struct SgdUpdate {
  Update update{};
  float momentum = 0;
};
struct AdamUpdate {
  Update update{};
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  /// Whether weight decay shrinks the weight directly, as in AdamW, or adds to the gradient.
  bool decoupled = false;
};
struct AdaGradUpdate {
  Update update{};
  float epsilon = 1e-7F;
};

}  // namespace troupe::ops
